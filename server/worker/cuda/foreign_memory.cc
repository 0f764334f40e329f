#include "server/worker/cuda/foreign_memory.h"

#include <unistd.h>

#include "common/status_macros.h"
#include "server/worker/cuda/stream.h"

namespace gpuyard::server {
namespace {

// The system can neither swap nor move pinned pages.
int64_t MostPinnedBytes() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 16; }

}  // namespace

absl::StatusOr<std::string> CudaForeignMemory::Export(std::byte* memory) {
  CUipcMemHandle handle{};
  RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuIpcGetMemHandle, &handle, DevicePointer(memory)));
  return std::string(handle.reserved, sizeof(handle.reserved));
}

absl::StatusOr<std::byte*> CudaForeignMemory::Open(const std::string& handle) {
  CUipcMemHandle theirs{};
  handle.copy(theirs.reserved, sizeof(theirs.reserved));
  CUdeviceptr memory = 0;
  RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuIpcOpenMemHandle, &memory, theirs,
                               CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  return reinterpret_cast<std::byte*>(memory);
}

void CudaForeignMemory::Close(std::byte* opened) {
  driver_.cuIpcCloseMemHandle(DevicePointer(opened));
}

// The lock is not held across the driver's calls, which are slow, since each copy takes it.
void CudaForeignMemory::Pin(std::byte* host, int64_t bytes) {
  std::unique_lock lock(mutex_);
  if (pinned_bytes_ + bytes > MostPinnedBytes()) return;
  pinned_bytes_ += bytes;
  lock.unlock();
  const bool pinned = driver_.cuMemHostRegister(host, bytes, 0) == CUDA_SUCCESS;
  lock.lock();
  if (pinned) {
    pinned_.emplace(host, bytes);
  } else {
    pinned_bytes_ -= bytes;
  }
}

void CudaForeignMemory::Unpin(std::byte* host) {
  std::unique_lock lock(mutex_);
  const auto entry = pinned_.extract(host);
  if (entry.empty()) return;
  pinned_bytes_ -= entry.mapped();
  lock.unlock();
  driver_.cuMemHostUnregister(host);
}

bool CudaForeignMemory::IsPinned(const std::byte* host) const {
  const std::lock_guard lock(mutex_);
  const auto next = pinned_.upper_bound(host);
  return next != pinned_.begin() && host < std::prev(next)->first + std::prev(next)->second;
}

}  // namespace gpuyard::server
