// The formulas that several ops share.
#pragma once

#include "server/graph/call.h"

namespace gpuyard::server {

inline Value Sigmoid(Value x) { return 1 / (1 + Exp(-x)); }

inline Value Softplus(Value x) {
  return Max(x, 0) + Apply(ElementOp::kLog1p, Exp(-Apply(ElementOp::kAbs, x)));
}

inline Value Elu(Value x, double alpha) {
  return Where(x < 0, Apply(ElementOp::kExpm1, x) * alpha, x);
}

// For an op with the inputs and attributes of ReduceSum. None of the axes is negative.
absl::StatusOr<Integers> AxesToReduce(const Call& call);

}  // namespace gpuyard::server
