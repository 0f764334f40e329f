#include "model/ipc.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <thread>

#include "model/machine.h"
#include "model/streams.h"

namespace standin {
namespace {

struct IpcHandle {
  static constexpr uint64_t kMagic = 0x5354414e44495043;

  uint64_t magic = kMagic;
  int64_t pid = 0;
  int64_t gpu = 0;
  uintptr_t address = 0;
  size_t size = 0;
  std::array<char, 8> socket_name{};  // As Linux chose it: a zero and five digits.
};
static_assert(sizeof(IpcHandle) <= sizeof(CUipcMemHandle));

constexpr socklen_t kSocketNameBytes = sizeof(sa_family_t) + 6;

struct Range {
  size_t offset;
  size_t size;
  Access::Mode mode;
};

struct OpenedBlock : Block {
  using Block::Block;
  ~OpenedBlock() override { close(socket); }

  IpcHandle handle;
  int socket = -1;
  int references = 1;
  std::mutex transferring;
};

template <typename Byte, typename Transfer>
bool TransferAll(Byte* bytes, size_t size, const Transfer& transfer) {
  while (size > 0) {
    const ssize_t count = transfer(bytes, size);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    bytes += count;
    size -= count;
  }
  return true;
}

bool SendAll(int socket, const void* data, size_t size) {
  return TransferAll(static_cast<const char*>(data), size, [&](const char* bytes, size_t rest) {
    return send(socket, bytes, rest, MSG_NOSIGNAL);
  });
}

bool ReceiveAll(int socket, void* data, size_t size) {
  return TransferAll(static_cast<char*>(data), size,
                     [&](char* bytes, size_t rest) { return recv(socket, bytes, rest, 0); });
}

void ServeImporter(int socket) {
  std::unique_lock lock(Driver::Get().mutex, std::defer_lock);
  std::shared_ptr<Block> block;
  if (uintptr_t address = 0; ReceiveAll(socket, &address, sizeof address)) {
    lock.lock();
    block = BlockAround(address);
    if (block) block->importers.push_back(socket);
    lock.unlock();
  }
  const bool is_live = block != nullptr;
  SendAll(socket, &is_live, sizeof is_live);
  for (Range range{}; is_live && ReceiveAll(socket, &range, sizeof range);) {
    const Access access{block, block->address + range.offset, range.size, range.mode};
    lock.lock();
    CheckForRaces({.name = "a copy by another process", .accesses = {access}}, nullptr);
    lock.unlock();
    if (range.mode == Access::Mode::kRead) {
      SendAll(socket, access.Bytes(), access.size);
    } else if (ReceiveAll(socket, access.Bytes(), access.size)) {
      SendAll(socket, &is_live, sizeof is_live);
    }
  }
  lock.lock();
  if (block) std::erase(block->importers, socket);
  close(socket);
}

std::array<char, 8> ListenForImporters() {
  const int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_un name{.sun_family = AF_UNIX};
  socklen_t size = sizeof name;
  auto* const generic = reinterpret_cast<sockaddr*>(&name);
  if (bind(listener, generic, sizeof(sa_family_t)) != 0 || listen(listener, SOMAXCONN) != 0 ||
      getsockname(listener, generic, &size) != 0 || size != kSocketNameBytes) {
    Die(Format("cannot listen for importers: %s", std::strerror(errno)));
  }
  std::thread([listener] {
    while (true) {
      const int importer = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
      if (importer >= 0) std::thread(ServeImporter, importer).detach();
    }
  }).detach();
  std::array<char, 8> chosen{};
  std::copy_n(name.sun_path, chosen.size(), chosen.begin());
  return chosen;
}

int ConnectToExporter(const IpcHandle& handle) {
  sockaddr_un name{.sun_family = AF_UNIX};
  std::ranges::copy(handle.socket_name, name.sun_path);
  const int exporter = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  bool is_live = false;
  // The exporter needs its own lock to answer, and may be opening a block of ours.
  Driver::Get().mutex.unlock();
  const bool answered =
      connect(exporter, reinterpret_cast<sockaddr*>(&name), kSocketNameBytes) == 0 &&
      SendAll(exporter, &handle.address, sizeof handle.address) &&
      ReceiveAll(exporter, &is_live, sizeof is_live);
  Driver::Get().mutex.lock();
  if (is_live) return exporter;
  close(exporter);
  // A program cannot help it if the exporter has just died.
  throw Failure{CUDA_ERROR_INVALID_HANDLE, answered ? "the handle's memory has been freed" : ""};
}

void FailIfSet(const char* setting) {
  if (const int64_t result = GpuNumber(setting, CurrentContext().gpu, 0)) {
    throw Failure{static_cast<CUresult>(result)};
  }
}

}  // namespace

CUipcMemHandle ExportBlock(uintptr_t address) {
  const std::shared_ptr<Block> block = BlockAround(address);
  Require(block && block->address == address && block->kind == Block::Kind::kDevice,
          "the address is not the start of a block from cuMemAlloc");
  RequireCurrent(*block);
  FailIfSet("STANDIN_IPC_EXPORT_RESULT");
  static const std::array<char, 8> socket_name = ListenForImporters();
  const IpcHandle handle{.pid = getpid(),
                         .gpu = block->context->gpu,
                         .address = address,
                         .size = block->size,
                         .socket_name = socket_name};
  CUipcMemHandle opaque{};
  std::memcpy(opaque.reserved, &handle, sizeof handle);
  return opaque;
}

uintptr_t OpenBlock(const CUipcMemHandle& opaque) {
  Context& context = CurrentContext();
  IpcHandle handle;
  std::memcpy(static_cast<void*>(&handle), opaque.reserved, sizeof handle);
  Require(handle.magic == IpcHandle::kMagic, "that is no handle from cuIpcGetMemHandle");
  if (handle.pid == getpid()) {
    Violation(CUDA_ERROR_INVALID_CONTEXT, "a process cannot open its own handle");
  }
  FailIfSet("STANDIN_IPC_OPEN_RESULT");
  if (handle.gpu != context.gpu && !ArePeers(context.gpu, static_cast<int>(handle.gpu))) {
    throw Failure{CUDA_ERROR_PEER_ACCESS_UNSUPPORTED};
  }
  auto& resources = Driver::Get().resources;
  for (const auto& [address, resource] : resources) {
    auto* open = dynamic_cast<OpenedBlock*>(resource.get());
    if (open == nullptr || open->context != &context || open->handle.pid != handle.pid ||
        open->handle.address != handle.address) {
      continue;
    }
    ++open->references;
    return address;
  }
  const int exporter = ConnectToExporter(handle);
  const uintptr_t address = NewAddress(handle.size);
  const auto block = std::make_shared<OpenedBlock>(Block::Kind::kOpened, address, handle.size);
  block->context = &context;
  block->handle = handle;
  block->socket = exporter;
  resources[address] = block;
  return address;
}

void CloseBlock(uintptr_t address) {
  const auto block = std::dynamic_pointer_cast<OpenedBlock>(BlockAround(address));
  if (block && block->address == address && block->references > 1) {
    --block->references;
    return;
  }
  Free(Block::Kind::kOpened, address);
}

void RequireUnshared(const Block& block) {
  for (const int socket : block.importers) {
    // The thread that serves it may have yet to notice that it was closed.
    pollfd watched{socket, POLLRDHUP};
    if (poll(&watched, 1, 0) > 0) continue;
    Violation(CUDA_ERROR_ILLEGAL_STATE,
              "early free: another process has yet to close " + block.Describe());
  }
}

std::optional<Access> OpenedOnThisGpu(uintptr_t address, size_t size) {
  const auto block = std::dynamic_pointer_cast<OpenedBlock>(BlockAround(address));
  if (!block || block->handle.gpu != CurrentContext().gpu) return std::nullopt;
  Access access = SourceAccess(address, size);
  access.mode = Access::Mode::kWrite;
  return access;
}

void WriteOpened(const std::byte* from, const Access& to) {
  auto& block = dynamic_cast<OpenedBlock&>(*to.block);
  const Range range{to.address - block.address, to.size, Access::Mode::kWrite};
  const std::lock_guard lock(block.transferring);
  bool written = false;
  if (SendAll(block.socket, &range, sizeof range) && SendAll(block.socket, from, to.size)) {
    ReceiveAll(block.socket, &written, sizeof written);
  }
}

void ReadOpened(const Access& from, std::byte* to) {
  auto& block = dynamic_cast<OpenedBlock&>(*from.block);
  const Range range{from.address - block.address, from.size, Access::Mode::kRead};
  const std::lock_guard lock(block.transferring);
  if (!SendAll(block.socket, &range, sizeof range) || !ReceiveAll(block.socket, to, from.size)) {
    std::fill_n(to, from.size, kFresh);
  }
  if (GpuNumber("STANDIN_SPOIL_PEER_COPIES", block.context->gpu, 0) != 0) {
    to[from.size / 2] ^= std::byte{0x40};
  }
}

}  // namespace standin
