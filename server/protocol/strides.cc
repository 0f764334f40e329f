#include "server/protocol/strides.h"

#include <algorithm>

namespace gpuyard::server {

Strides BroadcastStrides(const Shape& operand, const Shape& result) {
  Strides strides(result.size(), 0);
  int64_t stride = 1;
  for (size_t i = 1; i <= operand.size(); ++i) {
    const int64_t size = operand[operand.size() - i];
    if (size != 1) strides[result.size() - i] = stride;
    stride *= size;
  }
  return strides;
}

void MergeDimensions(Shape& shape, std::span<Strides> views) {
  size_t rank = 0;
  for (size_t i = 0; i < shape.size(); ++i) {
    const int64_t size = shape[i];
    if (size == 1) continue;
    const bool merges = rank > 0 && std::ranges::all_of(views, [&](const Strides& strides) {
                          return strides[rank - 1] == strides[i] * size;
                        });
    if (merges) {
      shape[rank - 1] *= size;
    } else {
      shape[rank++] = size;
    }
    for (Strides& strides : views) strides[rank - 1] = strides[i];
  }
  shape.resize(rank);
  if (rank == 0) shape.push_back(1);
  for (Strides& strides : views) {
    strides.resize(rank);
    if (rank == 0) strides.push_back(1);
  }
}

int64_t ViewOffset(const Shape& shape, const Strides& strides, int64_t index) {
  int64_t offset = 0;
  for (size_t i = shape.size(); i-- > 0;) {
    offset += index % shape[i] * strides[i];
    index /= shape[i];
  }
  return offset;
}

Access AccessOf(const Shape& shape, const Strides& strides) {
  bool dense = true;
  bool scalar = true;
  int64_t expected = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    dense = dense && strides[i] == expected;
    scalar = scalar && strides[i] == 0;
    expected *= shape[i];
  }
  if (dense) return Access::kDense;
  return scalar ? Access::kScalar : Access::kStrided;
}

}  // namespace gpuyard::server
