#pragma once

#include "server/models/model.h"

namespace gpuyard::server {

// An input of a whole model. `bytes` is empty unless its elements are at hand.
struct CallInput {
  TensorType type;
  std::string_view bytes;
};

// The work of a call with these inputs. The model remembers recent answers.
// Use it only from the executor's actions.
work::Estimate EstimateWork(Model& model, std::span<const CallInput> inputs);

}  // namespace gpuyard::server
