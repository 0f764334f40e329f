// Random tensors. With a seed, their bits are the same on every device.
#pragma once

#include "server/graph/value.h"

namespace gpuyard::server {

struct Draw {
  Expressions& store;
  TensorType type;  // Valid, and floating.
  std::optional<int64_t> seed;
};

// From [low, high). Fails if the dtype cannot hold that range.
absl::StatusOr<Value> Uniform(const Draw& draw, double low, double high);
Value Normal(const Draw& draw, double mean, double scale);

}  // namespace gpuyard::server
