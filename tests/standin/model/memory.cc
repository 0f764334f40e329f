#include "model/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <vector>

#include "model/ipc.h"
#include "model/machine.h"
#include "model/streams.h"

namespace standin {
namespace {

constexpr size_t kAlignment = 256;  // All that cuMemAlloc promises.
constexpr size_t kPage = 64 << 10;  // A multiple of every common page size.
constexpr size_t kTile = 4 * kMiB;

size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

bool IsDeviceAddress(uintptr_t address) {
  return address - DeviceAddressBase() < kDeviceAddressBytes;
}

void* Map(uintptr_t address, size_t size, int protection, int flags, int fd) {
  void* mapped = mmap(reinterpret_cast<void*>(address), size, protection,
                      flags | MAP_PRIVATE | MAP_NORESERVE, fd, 0);
  if (mapped == MAP_FAILED) Die(Format("cannot map %zu bytes: %s", size, std::strerror(errno)));
  return mapped;
}

// Copy-on-write views of one small file, so that a large slab costs only what is written to it.
void MapFresh(uintptr_t address, size_t size) {
  static const int tile = [] {
    const int fd = memfd_create("standin-fresh-memory", MFD_CLOEXEC);
    const std::vector<std::byte> bytes(kTile, kFresh);
    if (write(fd, bytes.data(), kTile) != static_cast<ssize_t>(kTile)) Die("cannot fill a memfd");
    return fd;
  }();
  for (size_t offset = 0; offset < size; offset += kTile) {
    Map(address + offset, std::min(kTile, size - offset), PROT_READ | PROT_WRITE, MAP_FIXED, tile);
  }
}

Access CheckBounds(const char* role, Access access) {
  const Block& block = *access.block;
  const size_t offset = access.address - block.address;
  Require(access.size <= block.size - offset,
          Format("%s is out of bounds: %zu bytes at offset %zu of %s", role, access.size, offset,
                 block.Describe().c_str()));
  return access;
}

}  // namespace

uintptr_t DeviceAddressBase() {
  static const uintptr_t base =
      RoundUp(reinterpret_cast<uintptr_t>(
                  Map(0, 2 * kDeviceAddressBytes + kPage, PROT_NONE, MAP_ANONYMOUS, -1)),
              kPage);
  return base;
}

Block::~Block() {
  if (kind == Kind::kRegistered || kind == Kind::kOpened) return;
  const uintptr_t first_page = reinterpret_cast<uintptr_t>(Bytes(address)) / kPage * kPage;
  Map(first_page, RoundUp(size, kPage), PROT_NONE, MAP_ANONYMOUS | MAP_FIXED, -1);
}

std::string Block::Describe() const {
  if (kind == Kind::kOpened) return Format("a %zu-byte block of another process's memory", size);
  return Format("a %zu-byte block of %s memory", size, kind == Kind::kDevice ? "device" : "pinned");
}

std::byte* Block::Bytes(uintptr_t at) const {
  return reinterpret_cast<std::byte*>(kind == Kind::kDevice ? at + kDeviceAddressBytes : at);
}

bool Access::ConflictsWith(const Access& other) const {
  if (mode == Mode::kSome || other.mode == Mode::kSome) return false;
  if (mode == Mode::kRead && other.mode == Mode::kRead) return false;
  return std::max(address, other.address) < std::min(address + size, other.address + other.size);
}

uintptr_t NewAddress(size_t size) {
  static size_t used = 16 * kPage;
  if (size > kDeviceAddressBytes / 2 || used > kDeviceAddressBytes / 2 - kPage) {
    throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
  }
  used += RoundUp(size, kPage) + kPage;
  // A block ends as near to the unmapped page as it can, so that overruns fault.
  return DeviceAddressBase() + used - kPage - RoundUp(size, kAlignment);
}

uintptr_t Allocate(Block::Kind kind, size_t size) {
  Context& context = CurrentContext();
  Require(size > 0, "the size is 0");
  const bool on_device = kind == Block::Kind::kDevice;
  if (on_device && !context.tenancy->Take(size)) throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
  const uintptr_t bytes = NewAddress(size) + kDeviceAddressBytes;
  MapFresh(bytes / kPage * kPage, RoundUp(size, kPage));

  const uintptr_t address = on_device ? bytes - kDeviceAddressBytes : bytes;
  auto block = std::make_shared<Block>(kind, address, size);
  block->context = &context;
  Driver::Get().resources[address] = block;
  return address;
}

void RegisterHostMemory(uintptr_t address, size_t size) {
  Require(address != 0 && size > 0 && !IsDeviceAddress(address), "that is not host memory");
  if (const int64_t result = Number("STANDIN_REGISTER_RESULT", 0)) {
    throw Failure{static_cast<CUresult>(result)};
  }
  const std::shared_ptr<Block> last = [&] {
    auto& resources = Driver::Get().resources;
    const auto next = resources.lower_bound(address + size);
    return next == resources.begin() ? nullptr
                                     : std::dynamic_pointer_cast<Block>(std::prev(next)->second);
  }();
  if (last && last->address + last->size > address) {
    throw Failure{CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED};
  }
  auto block = std::make_shared<Block>(Block::Kind::kRegistered, address, size);
  block->context = &CurrentContext();
  Driver::Get().resources[address] = block;
  Count(block->context->gpu, &Totals::registrations);
}

void Free(Block::Kind kind, uintptr_t address) {
  const std::shared_ptr<Block> block = BlockAround(address);
  Require(block && block->address == address && block->kind == kind,
          "the address is not the start of a live block of that kind");
  RequireCurrent(*block);
  RequireIdle(*block);
  RequireUnshared(*block);
  Driver::Get().resources.erase(address);
  if (kind != Block::Kind::kDevice) return;

  block->context->tenancy->Give(block->size);
  const std::byte* bytes = block->Bytes(address);
  Require(std::all_of(bytes + block->size, bytes + RoundUp(block->size, kAlignment),
                      [](std::byte padding) { return padding == kFresh; }),
          "a kernel wrote out of bounds, just past " + block->Describe());
}

std::shared_ptr<Block> BlockAround(uintptr_t address) {
  auto& resources = Driver::Get().resources;
  const auto next = resources.upper_bound(address);
  if (next == resources.begin()) return nullptr;
  auto block = std::dynamic_pointer_cast<Block>(std::prev(next)->second);
  return block && address - block->address <= block->size ? block : nullptr;
}

Access DeviceAccess(const char* role, uintptr_t address, size_t size, Access::Mode mode) {
  const std::shared_ptr<Block> block = BlockAround(address);
  Require(!block || block->kind != Block::Kind::kOpened,
          Format("%s is another process's memory, which only copies on the device may read", role));
  Require(block && block->kind == Block::Kind::kDevice,
          Format("%s is %s", role,
                 IsDeviceAddress(address) ? "freed or out of bounds" : "not device memory"));
  return CheckBounds(role, {block, address, size, mode});
}

Access SourceAccess(uintptr_t address, size_t size) {
  constexpr char kRole[] = "the source";
  const std::shared_ptr<Block> block = BlockAround(address);
  if (!block || block->kind != Block::Kind::kOpened) {
    return DeviceAccess(kRole, address, size, Access::Mode::kRead);
  }
  RequireCurrent(*block);
  return CheckBounds(kRole, {block, address, size, Access::Mode::kRead});
}

Access HostAccess(const char* role, const void* pointer, size_t size, Access::Mode mode) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  Require(address != 0 && !IsDeviceAddress(address), Format("%s is not host memory", role));
  const std::shared_ptr<Block> block = BlockAround(address);
  if (block && address < block->address + block->size) {
    return CheckBounds(role, {block, address, size, mode});
  }
  Require(!IsDeviceAddress(address - kDeviceAddressBytes),
          Format("%s is pinned memory that is freed or out of bounds", role));
  return {nullptr, address, size, mode};
}

}  // namespace standin
