#pragma once

#include <absl/status/statusor.h>

#include <mutex>
#include <optional>
#include <unordered_map>

#include "server/worker/backend.h"

namespace gpuyard::server {

// This process's addresses for the slabs that the server names. Thread-safe.
class SlabTable {
 public:
  explicit SlabTable(Backend& backend) : backend_(backend), foreign_(backend.foreign_memory()) {}
  ~SlabTable();

  // Several lanes may be told of one slab, so repeats of these two do nothing.
  absl::Status Map(const MapSlab& slab, int fd);
  void Release(uint64_t slab);

  // Returns once the device memory that other lanes are releasing is gone.
  void AwaitFrees() { const std::lock_guard lock(device_mutex_); }

  // A slab that was never mapped is device memory, and is allocated or opened now if it is new.
  // UNAVAILABLE if it cannot be opened.
  absl::StatusOr<std::byte*> Resolve(const Binding& binding);
  // For a slab that has been resolved. Empty if the driver gives none.
  std::string HandleOf(uint64_t slab);
  // Counts a copy between the device and a host slab, and pins one that is copied again and again.
  void NoteTransfer(uint64_t slab, int64_t bytes);

 private:
  struct Slab {
    enum class Kind : uint8_t { kHost, kOwn, kOpened };

    std::byte* data;
    int64_t bytes;
    Kind kind;
    int64_t transferred = 0;
  };

  absl::StatusOr<std::byte*> Open(const std::string& handle);
  std::optional<Slab> Find(uint64_t slab);
  void Free(const Slab& slab);

  Backend& backend_;
  ForeignMemory* const foreign_;
  // Freeing may wait for the whole device. Allocations wait behind it, but other stages do not.
  std::mutex device_mutex_;
  std::mutex mutex_;
  std::unordered_map<uint64_t, Slab> slabs_;
};

}  // namespace gpuyard::server
