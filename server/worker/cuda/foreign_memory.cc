#include "server/worker/cuda/foreign_memory.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/base/cgroup.h"
#include "server/base/log.h"

namespace gpuyard::server {
namespace {

struct ExportedMemory {
  CUipcMemHandle memory{};
  PeerCheck::Sample sample;
};

// The system can neither swap nor move pinned pages, so a cgroup cannot reclaim them either.
int64_t MostPinnedBytes() {
  const int64_t machine = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(machine, ReadCgroupLimits("/").memory_bytes.value_or(machine)) / 16;
}

void LogNotPinned(int64_t bytes, std::string_view cause) {
  const char* gpu = std::getenv("CUDA_VISIBLE_DEVICES");
  LogWarning("host memory was not pinned, so its copies are slower",
             {{"gpu", gpu == nullptr ? "" : gpu}, {"bytes", bytes}, {"cause", cause}});
}

}  // namespace

absl::StatusOr<std::string> CudaForeignMemory::Export(std::byte* memory) {
  ExportedMemory ours;
  RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuIpcGetMemHandle, &ours.memory,
                               reinterpret_cast<CUdeviceptr>(memory)));
  ASSIGN_OR_RETURN(ours.sample, peer_check_.OwnSample());
  return std::string(reinterpret_cast<const char*>(&ours), sizeof(ours));
}

absl::StatusOr<std::byte*> CudaForeignMemory::Open(const std::string& handle) {
  ExportedMemory theirs;
  handle.copy(reinterpret_cast<char*>(&theirs), sizeof(theirs));
  RETURN_IF_ERROR(peer_check_.Check(theirs.sample));
  CUdeviceptr memory = 0;
  RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuIpcOpenMemHandle, &memory, theirs.memory,
                               CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  return reinterpret_cast<std::byte*>(memory);
}

void CudaForeignMemory::Close(std::byte* opened) {
  driver_.cuIpcCloseMemHandle(reinterpret_cast<CUdeviceptr>(opened));
}

// The lock is not held across the driver's calls, which are slow, since each copy takes it.
void CudaForeignMemory::Pin(std::byte* host, int64_t bytes) {
  const int64_t most = MostPinnedBytes();
  std::unique_lock lock(mutex_);
  if (pinned_bytes_ + bytes > most) {
    lock.unlock();
    return std::call_once(reached_limit_, LogNotPinned, bytes,
                          "a worker pins at most " + BytesText(most) +
                              ", a sixteenth of what the machine or its cgroup allows");
  }
  pinned_bytes_ += bytes;
  lock.unlock();
  const absl::Status status = GPUYARD_CALL(driver_, cuMemHostRegister, host, bytes, 0);
  if (!status.ok()) std::call_once(driver_refused_, LogNotPinned, bytes, status.message());
  lock.lock();
  if (status.ok()) {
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
