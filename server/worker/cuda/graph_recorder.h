#pragma once

#include "server/worker/cuda/gpu.h"

namespace gpuyard::server {

// Records the compute lane's launches as a CUDA graph.
class GraphRecorder final : public Recorder {
 public:
  explicit GraphRecorder(Gpu& gpu) : gpu_(gpu) {}

  bool CanRecord(const Kernel& kernel) const override;
  absl::StatusOr<Replay> Record(absl::FunctionRef<absl::Status()> launch) override;

 private:
  absl::StatusOr<Replay> Capture(absl::FunctionRef<absl::Status()> launch);
  absl::Status CheckOnSample();

  Gpu& gpu_;
};

}  // namespace gpuyard::server
