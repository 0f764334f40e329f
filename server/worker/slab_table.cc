#include "server/worker/slab_table.h"

#include <sys/mman.h>

#include "common/status_macros.h"

namespace gpuyard::server {

SlabTable::~SlabTable() {
  for (const auto& [id, slab] : slabs_) Free(slab);
}

absl::Status SlabTable::Map(const MapSlab& slab, int fd) {
  const std::lock_guard lock(mutex_);
  if (slabs_.contains(slab.slab)) return absl::OkStatus();
  void* data = mmap(nullptr, slab.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map the server's memory");
  slabs_.emplace(slab.slab, Slab{static_cast<std::byte*>(data), slab.bytes, true});
  return absl::OkStatus();
}

void SlabTable::Release(uint64_t slab) {
  const std::optional<Slab> found = Find(slab);
  if (!found.has_value()) return;
  std::unique_lock device_lock(device_mutex_, std::defer_lock);
  if (!found->on_host) device_lock.lock();
  std::unique_lock lock(mutex_);
  if (slabs_.erase(slab) == 0) return;
  lock.unlock();
  Free(*found);
}

absl::StatusOr<std::byte*> SlabTable::Resolve(const Binding& binding) {
  if (const std::optional<Slab> slab = Find(binding.slab)) return slab->data + binding.offset;
  const std::lock_guard device_lock(device_mutex_);
  if (const std::optional<Slab> slab = Find(binding.slab)) return slab->data + binding.offset;
  ASSIGN_OR_RETURN(std::byte* const data, backend_.Allocate(binding.slab_bytes));
  const std::lock_guard lock(mutex_);
  slabs_.emplace(binding.slab, Slab{data, binding.slab_bytes, false});
  return data + binding.offset;
}

std::optional<SlabTable::Slab> SlabTable::Find(uint64_t slab) {
  const std::lock_guard lock(mutex_);
  const auto found = slabs_.find(slab);
  return found == slabs_.end() ? std::nullopt : std::optional(found->second);
}

void SlabTable::Free(const Slab& slab) {
  if (slab.on_host) {
    munmap(slab.data, slab.bytes);
  } else {
    backend_.Free(slab.data, slab.bytes);
  }
}

}  // namespace gpuyard::server
