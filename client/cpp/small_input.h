#pragma once

#include "gpuyard/shape.h"

namespace gpuyard::internal {

// Such a tensor always travels in the request, since its value may decide a shape. The server folds
// up to 4,096 elements, but only lists of indices come near that.
inline bool IsSmall(const TensorType& type) {
  const bool indices = type.dtype == DType::kInt32 || type.dtype == DType::kInt64;
  return ElementCount(type.shape) <= (indices ? 4096 : 1024);
}

}  // namespace gpuyard::internal
