#pragma once

#include <mutex>
#include <set>

#include "server/worker/cuda/libraries.h"

namespace gpuyard::server {

// On some machines a direct copy between two GPUs gives wrong bytes while every call succeeds. So
// each worker exports a sample of known bytes, which another copies and compares before it opens
// any other memory of that worker's. Calls must come from threads in the device's context.
class PeerCheck {
 public:
  struct Sample {
    CUipcMemHandle memory{};
    uint64_t seed = 0;  // Of its bytes, and different for each worker.
  };

  explicit PeerCheck(const Driver& driver) : driver_(driver) {}
  PeerCheck(const PeerCheck&) = delete;
  PeerCheck& operator=(const PeerCheck&) = delete;
  ~PeerCheck();

  absl::StatusOr<Sample> OwnSample();
  // Does nothing for a sample that has passed before.
  absl::Status Check(const Sample& theirs);

 private:
  absl::Status Prepare();
  absl::Status Wait();

  const Driver& driver_;
  std::mutex mutex_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;  // Retained, so that the rest can be freed whenever this goes.
  CUstream stream_ = nullptr;
  CUevent event_ = nullptr;
  CUdeviceptr memory_ = 0;  // The sample, and then room for a copy of another.
  std::optional<Sample> own_;
  std::set<uint64_t> passed_;
};

}  // namespace gpuyard::server
