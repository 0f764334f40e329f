// Folds a model's batch normalization, however it was spelt, into the convolution before it. The
// new filters follow from weights alone, so prepared_weights.h has them made once.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "server/graph/value.h"

namespace gpuyard::server {

// A convolution, and then the ops that scale and shift its channels, each read only by the next.
using ScaledConv = std::vector<int32_t>;

// By the last expression of each. `sole_readers` has kNone for an expression that several read.
absl::flat_hash_map<int32_t, ScaledConv> FindScaledConvs(const Expressions& store,
                                                         std::span<const int32_t> sole_readers);

// The filters and the bias of one convolution that does it all. `current` gives what now stands
// for an expression.
std::pair<Value, Value> FoldScales(const ScaledConv& chain, const Expressions& store,
                                   absl::FunctionRef<Value(int32_t)> current);

}  // namespace gpuyard::server
