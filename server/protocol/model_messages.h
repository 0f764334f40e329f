// What the server says to a worker that runs one ONNX model whole. Each gets a StageDone, in which
// kBadData blames the model or its inputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuyard/shape.h"

namespace gpuyard::server {

// Bytes of a slab of the host's that the worker has been told to map, or of one on its card.
struct SlabPlace {
  uint64_t slab = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
  // Opens a slab on the card, which then stays open until it is released.
  std::optional<std::string> handle;
};

struct LoadModel {
  struct File {
    std::string name;
    SlabPlace place;
  };

  std::vector<File> files;  // The model's own comes first.
  int64_t most_bytes = 0;   // For weights and work, in the device's memory.
  bool on_card = false;
  bool allow_tf32 = false;
  int32_t threads = 1;
};

struct CallModel {
  struct Input {
    std::string name;
    TensorType type;
    SlabPlace place;
  };

  struct Output {
    std::string name;
    SlabPlace place;  // Nothing is written there if the output is larger.
  };

  std::vector<Input> inputs;
  std::vector<Output> outputs;
};

struct ModelOutput {
  TensorType type;
};

}  // namespace gpuyard::server
