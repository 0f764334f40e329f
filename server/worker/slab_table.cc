#include "server/worker/slab_table.h"

#include <sys/mman.h>

#include "common/huge_pages.h"
#include "common/status_macros.h"

namespace gpuyard::server {

SlabTable::~SlabTable() {
  for (const auto& [id, slab] : slabs_) Free(slab);
}

absl::Status SlabTable::Map(const MapSlab& slab, int fd) {
  std::unique_lock lock(mutex_);
  if (slabs_.contains(slab.slab)) return absl::OkStatus();
  void* data = mmap(nullptr, slab.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map the server's memory");
  slabs_.emplace(slab.slab, Slab{static_cast<std::byte*>(data), slab.bytes, Slab::Kind::kHost});
  lock.unlock();
  if (slab.populate)
    PopulateInHugePages({static_cast<std::byte*>(data), static_cast<size_t>(slab.bytes)});
  return absl::OkStatus();
}

void SlabTable::Release(uint64_t slab) {
  const std::optional<Slab> found = Find(slab);
  if (!found.has_value()) return;
  std::unique_lock device_lock(device_mutex_, std::defer_lock);
  if (found->kind != Slab::Kind::kHost) device_lock.lock();
  std::unique_lock lock(mutex_);
  if (slabs_.erase(slab) == 0) return;
  lock.unlock();
  Free(*found);
}

absl::StatusOr<std::byte*> SlabTable::Resolve(const Binding& binding) {
  if (const std::optional<Slab> slab = Find(binding.slab)) return slab->data + binding.offset;
  const std::lock_guard device_lock(device_mutex_);
  if (const std::optional<Slab> slab = Find(binding.slab)) return slab->data + binding.offset;
  const bool imported = binding.sharing == Binding::Sharing::kImport;
  ASSIGN_OR_RETURN(std::byte* const data,
                   imported ? Open(binding.handle) : backend_.Allocate(binding.slab_bytes));
  const std::lock_guard lock(mutex_);
  slabs_.emplace(binding.slab,
                 Slab{data, binding.slab_bytes, imported ? Slab::Kind::kOpened : Slab::Kind::kOwn});
  return data + binding.offset;
}

absl::StatusOr<std::byte*> SlabTable::Open(const std::string& handle) {
  if (foreign_ == nullptr || handle.empty()) {
    return absl::UnavailableError("the other GPU's memory could not be exported");
  }
  absl::StatusOr<std::byte*> opened = foreign_->Open(handle);
  if (opened.ok() || absl::IsAborted(opened.status())) return opened;
  return absl::UnavailableError(opened.status().message());
}

std::string SlabTable::HandleOf(uint64_t slab) {
  const std::optional<Slab> found = Find(slab);
  return foreign_ == nullptr || !found.has_value() ? ""
                                                   : foreign_->Export(found->data).value_or("");
}

void SlabTable::NoteTransfer(uint64_t slab, int64_t bytes) {
  if (foreign_ == nullptr) return;
  std::unique_lock lock(mutex_);
  Slab& it = slabs_.at(slab);
  // Pinning a slab takes about as long as staging it twice, so memory that is used once is spared.
  const auto repays = [&] { return it.transferred > 2 * it.bytes; };
  const bool repaid = repays();
  it.transferred += bytes;
  if (repaid || !repays()) return;
  lock.unlock();
  foreign_->Pin(it.data, it.bytes);
}

std::optional<SlabTable::Slab> SlabTable::Find(uint64_t slab) {
  const std::lock_guard lock(mutex_);
  const auto found = slabs_.find(slab);
  return found == slabs_.end() ? std::nullopt : std::optional(found->second);
}

void SlabTable::Free(const Slab& slab) {
  switch (slab.kind) {
    case Slab::Kind::kHost:
      if (foreign_ != nullptr) foreign_->Unpin(slab.data);
      munmap(slab.data, slab.bytes);
      return;
    case Slab::Kind::kOwn:
      return backend_.Free(slab.data, slab.bytes);
    case Slab::Kind::kOpened:
      return foreign_->Close(slab.data);
  }
}

}  // namespace gpuyard::server
