// Lets a model's float16 and bfloat16 ops hand float32 to one another.
//
// An exporter spells a layer norm out as several ops, whose steps overflow or lose their digits if
// each is rounded. So arithmetic in a model also leaves its result unrounded, and the arithmetic
// after it reads that. Products, convolutions, the residual sums after them, comparisons, casts
// that narrow and the model's outputs read the rounded one. Only what is read is computed. This is
// settled before fusion and placement, so neither can change it.
#pragma once

#include <absl/functional/function_ref.h>

#include <span>
#include <vector>

#include "server/graph/value.h"

namespace gpuyard::server {

// One of a node's outputs, as the nodes after it can read it.
struct NodeValue {
  Value rounded;    // In the dtype that the op gives.
  Value unrounded;  // In float32. Present only beside a half type.
};

using NodeValues = absl::InlinedVector<NodeValue, 2>;

// Builds a node's outputs from the given inputs.
using LowerOp = absl::FunctionRef<absl::StatusOr<NodeValues>(std::span<const Value>)>;

absl::StatusOr<NodeValues> LowerKeepingFloat32(std::string_view op,
                                               std::span<const NodeValue> inputs, LowerOp lower);

}  // namespace gpuyard::server
