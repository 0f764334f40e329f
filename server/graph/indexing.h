// The formulas that read or write a tensor at positions that other tensors give.
#pragma once

#include "server/graph/value.h"

namespace gpuyard::server {

// The positions along one axis, shaped to broadcast with a tensor of this shape.
Value PositionsAlong(Expressions& store, const Shape& shape, int64_t axis);

// As the op GatherElements, for an `axis` that is not negative and indices of the data's rank.
absl::StatusOr<Value> GatherElements(Value data, Value indices, int64_t axis);

// The first `needed` positions of the stable order that sorts x along an axis.
absl::StatusOr<Value> SortedOrder(Value x, int64_t axis, int64_t needed, bool descending);

}  // namespace gpuyard::server
