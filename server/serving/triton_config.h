// What gpuyard takes from a config.pbtxt of Triton's.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpuyard/shape.h"

namespace gpuyard::server {

struct TritonConfig {
  // Its shapes lack the batch axis, if `max_batch_size` is above 0.
  struct Tensor {
    std::string name;
    std::string dtype;  // Ours, or "string". Empty if it is not given.
    Shape dims;
    std::optional<Shape> reshape;  // The model's own shape, if that differs.
  };

  std::string name;
  std::string model_file = "model.onnx";
  int64_t max_batch_size = 0;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  int64_t latest_versions = 1;                         // How many of the newest versions to serve.
  std::optional<std::set<int64_t>> specific_versions;  // Only among these.
  std::string device;                                  // A hint.
  std::set<std::string> ignored;                       // Such as "instance_group.count".
};

// Refuses a malformed file, and a model that gpuyard could not serve as the file means.
absl::StatusOr<TritonConfig> ParseTritonConfig(std::string_view text);

}  // namespace gpuyard::server
