// What the server says to a worker that runs one ONNX model whole. Each gets a StageDone, in which
// kBadData blames the model or its inputs.
#pragma once

#include <string>
#include <vector>

#include "gpuyard/shape.h"

namespace gpuyard::server {

// Bytes of a slab that the worker has been told to map.
struct HostPlace {
  uint64_t slab = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct LoadModel {
  struct File {
    std::string name;
    HostPlace place;
  };

  std::vector<File> files;  // The model's own comes first.
  int64_t most_bytes = 0;   // For weights and work, in the device's memory.
  bool on_card = false;
  int32_t threads = 1;
};

struct CallModel {
  struct Input {
    std::string name;
    TensorType type;
    HostPlace place;
  };

  std::vector<Input> inputs;
  std::vector<std::string> outputs;
};

// Outputs of up to this size come with the answer to a CallModel. The worker holds the others.
inline constexpr int64_t kMaxAnsweredOutputBytes = int64_t{64} << 10;

struct ModelOutput {
  TensorType type;
  std::string bytes;
};

// Gives a place for each output that the worker holds.
struct DeliverOutputs {
  std::vector<HostPlace> places;
};

}  // namespace gpuyard::server
