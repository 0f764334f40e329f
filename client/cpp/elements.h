// Reads single elements of a tensor of any dtype.
#pragma once

#include <cstdint>
#include <variant>

#include "gpuyard/tensor.h"

namespace gpuyard::internal {

// The half types widen to float, which is exact.
using Element = std::variant<float, double, int64_t, uint64_t, bool>;

// `index` counts in row-major order.
Element ElementAt(const Tensor& tensor, int64_t index);

// How many entries the tensor has when written as nested lists: its elements, or its empty lists.
int64_t CountLeaves(const Shape& shape);

}  // namespace gpuyard::internal
