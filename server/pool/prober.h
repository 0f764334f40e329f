#pragma once

#include <absl/status/statusor.h>

#include <filesystem>

#include "server/protocol/messages.h"

namespace gpuyard::server {

struct ProbeOptions {
  // Whether the driver, not the caller, applies CUDA_VISIBLE_DEVICES.
  bool keep_mask = false;
};

// Runs `gpuyard-worker --probe`. The GPUs come in PCI order, unless CUDA_DEVICE_ORDER is set. A
// driver that crashes or hangs gives a report with no GPU, and the cause.
absl::StatusOr<ProbeReport> Probe(const std::filesystem::path& worker_program,
                                  const ProbeOptions& options);

// Why ONNX Runtime cannot run a model. Each is empty if it can.
struct RuntimeObstacles {
  std::string on_cpu;
  std::string on_card;
};

// Runs `gpuyard-onnx-worker --probe`.
RuntimeObstacles ProbeOnnxRuntime(const std::filesystem::path& worker_program);

}  // namespace gpuyard::server
