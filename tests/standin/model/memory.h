// Device memory and pinned host memory.
//
// A device address is never mapped, so host code that follows one faults. Its bytes are at a fixed
// distance, between unmapped pages. Addresses are never used twice.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "model/driver.h"

namespace standin {

inline constexpr size_t kDeviceAddressBytes = size_t{1} << 42;
uintptr_t DeviceAddressBase();

struct Block : Resource {
  enum class Kind { kDevice, kPinned, kRegistered, kOpened };

  Block(Kind kind, uintptr_t address, size_t size) : kind(kind), address(address), size(size) {}
  Block(const Block&) = delete;
  ~Block() override;
  std::string Describe() const override;

  // Where the stand-in itself finds the byte at `at`.
  std::byte* Bytes(uintptr_t at) const;

  const Kind kind;
  const uintptr_t address;
  const size_t size;
  std::vector<int> importers;  // A socket for each process that has it open.
};

// The part of a block that a piece of stream work touches.
struct Access {
  // kSome is for work whose footprint in the range is not known exactly.
  enum class Mode { kRead, kWrite, kSome };

  std::byte* Bytes() const { return block->Bytes(address); }
  bool ConflictsWith(const Access& other) const;

  std::shared_ptr<Block> block;
  uintptr_t address = 0;
  size_t size = 0;
  Mode mode = Mode::kSome;
};

// New memory has every bit set, which is NaN in every floating-point type.
inline constexpr std::byte kFresh{0xff};

// A device address with room for `size` bytes.
uintptr_t NewAddress(size_t size);
uintptr_t Allocate(Block::Kind kind, size_t size);
void RegisterHostMemory(uintptr_t address, size_t size);
void Free(Block::Kind kind, uintptr_t address);

// The block that holds `address` or ends there, or null.
std::shared_ptr<Block> BlockAround(uintptr_t address);

// Both check bounds; `role` names the range in messages. Pageable memory has a null block.
Access DeviceAccess(const char* role, uintptr_t address, size_t size, Access::Mode mode);
// For the source of a copy on the device, which may also be in a block that was opened.
Access SourceAccess(uintptr_t address, size_t size);
Access HostAccess(const char* role, const void* pointer, size_t size, Access::Mode mode);

}  // namespace standin
