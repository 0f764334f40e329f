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

inline Value Softsign(Value x) { return x / (Apply(ElementOp::kAbs, x) + 1); }

inline Value HardSigmoid(Value x, double alpha, double beta) {
  return Min(Max(x * alpha + beta, 0), 1);
}

// The nearest integer of `dtype` to a float.
Value RoundAndSaturate(Value x, DType dtype);

// An int64 scalar.
inline Value Integer(Expressions& store, int64_t number) {
  return Literal(store, DType::kInt64, {number});
}

// As the ops Gather and Concat do it. `axis` may be negative.
absl::StatusOr<Value> Gather(Value data, Value indices, int64_t axis);
absl::StatusOr<Value> Concatenate(std::span<const Value> parts, int64_t axis);
// Along a new axis. There must be at least one part.
absl::StatusOr<Value> Stack(std::span<const Value> parts, int64_t axis);

// From `first` up to `end`, which is left out.
Integers AxesBetween(int64_t first, int64_t end);

// Reshapes a list so that it broadcasts along one axis of a tensor of this rank.
Value AlongAxis(Value list, int64_t axis, int64_t rank);

// An input that was not given passes. `role` names it.
absl::Status CheckShape(std::string_view role, Value x, const Shape& wanted);

// For an op with the inputs and attributes of ReduceSum. None of the axes is negative.
absl::StatusOr<Integers> AxesToReduce(const Call& call);

}  // namespace gpuyard::server
