#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "server/worker/cuda/libraries.h"

namespace gpuyard::server {

inline CUdeviceptr DevicePointer(const std::byte* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

// A lane's CUDA stream, with the pinned memory that its copies pass through. While the GPU moves
// one staging buffer, the host fills or empties the next. Not thread-safe.
class Stream {
 public:
  static absl::StatusOr<std::unique_ptr<Stream>> Create(const Driver& driver);
  ~Stream();

  CUstream handle() const { return stream_; }

  // Has read `host` when it returns.
  absl::Status Upload(const std::byte* host, std::byte* device, int64_t bytes);
  // Has written `host` when Wait returns.
  absl::Status Download(const std::byte* device, std::byte* host, int64_t bytes);
  absl::Status Wait();

 private:
  // Bytes that are on their way into a staging buffer, and where they go next.
  struct Delivery {
    const std::byte* staged;
    std::byte* host;
    int64_t bytes;
  };

  struct Staging {
    std::byte* memory = nullptr;
    CUevent copied = nullptr;  // Recorded when the buffer is full.
    int64_t used = 0;
    std::vector<Delivery> deliveries;
  };

  explicit Stream(const Driver& driver) : driver_(driver) {}

  // Up to `bytes` of the current buffer, which may be a new one.
  absl::StatusOr<std::span<std::byte>> Reserve(int64_t bytes);
  absl::Status Await(CUevent event) const;
  bool AwaitsDelivery(const std::byte* host, int64_t bytes) const;
  static void Deliver(Staging& staging);

  const Driver& driver_;
  CUstream stream_ = nullptr;
  CUevent drained_ = nullptr;
  std::array<Staging, 3> ring_;
  size_t current_ = 0;
};

}  // namespace gpuyard::server
