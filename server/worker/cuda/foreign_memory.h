#pragma once

#include <map>
#include <mutex>

#include "server/worker/backend.h"
#include "server/worker/cuda/peer_check.h"

namespace gpuyard::server {

// CUDA IPC, and registered host memory. Calls must come from threads in the device's context.
class CudaForeignMemory final : public ForeignMemory {
 public:
  explicit CudaForeignMemory(const Driver& driver) : driver_(driver), peer_check_(driver) {}

  absl::StatusOr<std::string> Export(std::byte* memory) override;
  absl::StatusOr<std::byte*> Open(const std::string& handle) override;
  void Close(std::byte* opened) override;

  void Pin(std::byte* host, int64_t bytes) override;
  void Unpin(std::byte* host) override;
  bool IsPinned(const std::byte* host) const;

 private:
  const Driver& driver_;
  PeerCheck peer_check_;
  mutable std::mutex mutex_;
  std::map<const std::byte*, int64_t> pinned_;  // Sizes.
  int64_t pinned_bytes_ = 0;                    // With those that are being pinned.
  // Each is logged once.
  std::once_flag reached_limit_;
  std::once_flag driver_refused_;
};

}  // namespace gpuyard::server
