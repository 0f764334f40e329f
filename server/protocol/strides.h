// Arithmetic on strided views of dense tensors.
#pragma once

#include <span>

#include "server/protocol/kernel.h"

namespace gpuyard::server {

// The strides that read a dense `operand` as if it had the shape `result`.
Strides BroadcastStrides(const Shape& operand, const Shape& result);

// Drops dimensions of size 1 and merges neighbours that every view walks as one, leaving at least
// one. Kernels then do less index arithmetic, and fewer of them are generated.
void MergeDimensions(Shape& shape, std::span<Strides> views);

// Where a view keeps the element with this row-major index.
int64_t ViewOffset(const Shape& shape, const Strides& strides, int64_t index);

enum class Access : uint8_t { kDense, kScalar, kStrided };
Access AccessOf(const Shape& shape, const Strides& strides);

}  // namespace gpuyard::server
