#pragma once

#include "server/serving/served_model.h"
#include "server/serving/triton_config.h"

namespace gpuyard::server {

// Gives a version that has its id and its name, the ports, settings and graphs that follow from an
// ONNX model and its config. Refuses a config that contradicts the model.
absl::Status Configure(const TritonConfig& config, std::vector<OnnxPort> inputs,
                       std::span<const OnnxPort> outputs, ServedModel& version);

}  // namespace gpuyard::server
