#pragma once

#include <absl/status/statusor.h>

#include <filesystem>

#include "server/pool/inventory.h"
#include "server/protocol/messages.h"

namespace gpuyard::server {

// Runs `gpuyard-worker --probe` with `mask` as its CUDA_VISIBLE_DEVICES. Without one, the GPUs come
// in PCI order, unless CUDA_DEVICE_ORDER is set. A driver that crashes or hangs gives a report with
// no GPU, and the cause.
absl::StatusOr<ProbeReport> Probe(const std::filesystem::path& worker_program,
                                  const std::optional<std::string>& mask);

// The UUIDs of all the GPUs, as CUDA orders them with no CUDA_DEVICE_ORDER. Empty on any failure.
std::vector<std::string> ProbeDefaultOrder(const std::filesystem::path& worker_program);

// Runs `gpuyard-onnx-worker --probe`. Gives, for each device, why ONNX Runtime cannot run a model
// there, or "" if it can.
std::vector<std::string> ProbeOnnxRuntime(const std::filesystem::path& worker_program,
                                          const Inventory& inventory);

}  // namespace gpuyard::server
