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
  explicit SlabTable(Backend& backend) : backend_(backend) {}
  ~SlabTable();

  // Several lanes may be told of one slab, so repeats of these two do nothing.
  absl::Status Map(const MapSlab& slab, int fd);
  void Release(uint64_t slab);

  // A slab that was never mapped is device memory, and is allocated now if it is new.
  absl::StatusOr<std::byte*> Resolve(const Binding& binding);

 private:
  struct Slab {
    std::byte* data;
    int64_t bytes;
    bool on_host;
  };

  std::optional<Slab> Find(uint64_t slab);
  void Free(const Slab& slab);

  Backend& backend_;
  // Freeing may wait for the whole device. Allocations wait behind it, but other stages do not.
  std::mutex device_mutex_;
  std::mutex mutex_;
  std::unordered_map<uint64_t, Slab> slabs_;
};

}  // namespace gpuyard::server
