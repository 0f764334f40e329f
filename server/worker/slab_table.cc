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
  const std::lock_guard lock(mutex_);
  if (const auto node = slabs_.extract(slab)) Free(node.mapped());
}

absl::StatusOr<std::byte*> SlabTable::Resolve(const Binding& binding) {
  const std::lock_guard lock(mutex_);
  auto found = slabs_.find(binding.slab);
  if (found == slabs_.end()) {
    ASSIGN_OR_RETURN(std::byte* const data, backend_.Allocate(binding.slab_bytes));
    found = slabs_.emplace(binding.slab, Slab{data, binding.slab_bytes, false}).first;
  }
  return found->second.data + binding.offset;
}

void SlabTable::Free(const Slab& slab) {
  if (slab.on_host) {
    munmap(slab.data, slab.bytes);
  } else {
    backend_.Free(slab.data, slab.bytes);
  }
}

}  // namespace gpuyard::server
