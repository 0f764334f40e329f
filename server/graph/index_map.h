// How the coordinates of one tensor follow from those of another. Transposes, slices, broadcasts
// and diagonals are all such maps, and so is any chain of them.
#pragma once

#include <absl/container/inlined_vector.h>

#include "server/graph/definition.h"
#include "server/protocol/map_kernel.h"

namespace gpuyard::server {

// A coordinate: start + step * x[along], or just `start` if `along` is kNone.
struct AxisMap {
  int64_t along = kNone;
  int64_t step = 0;
  int64_t start = 0;

  bool operator==(const AxisMap&) const = default;
};

// Has an entry for each axis of the tensor that is read. None runs along an axis of size 1, so maps
// that read the same elements are equal.
using IndexMap = absl::InlinedVector<AxisMap, 2>;

// Runs along axis `along`, whose size is `size`.
inline AxisMap Along(int64_t along, int64_t size, int64_t step = 1, int64_t start = 0) {
  return size > 1 ? AxisMap{along, step, start} : AxisMap{.start = start};
}

// Reads `operand` as if it were broadcast to a shape of this rank.
inline IndexMap BroadcastMap(const Shape& operand, size_t rank) {
  IndexMap map;
  for (size_t i = 0; i < operand.size(); ++i) {
    map.push_back(Along(static_cast<int64_t>(rank - operand.size() + i), operand[i]));
  }
  return map;
}

inline IndexMap IdentityMap(const Shape& shape) { return BroadcastMap(shape, shape.size()); }

// If `outer` reads b from a, and `inner` reads c from b, this reads c from a.
inline IndexMap Compose(IndexMap inner, const IndexMap& outer) {
  for (AxisMap& axis : inner) {
    if (axis.along == kNone) continue;
    const AxisMap& by = outer[axis.along];
    axis = {by.along, axis.step * by.step, axis.start + axis.step * by.start};
  }
  return inner;
}

struct StridedView {
  int64_t offset = 0;
  Strides strides;

  bool operator==(const StridedView&) const = default;
};

// Where `map`, from coordinates of this rank, finds the elements of a dense tensor.
inline StridedView Locate(const IndexMap& map, const Shape& dense, size_t rank) {
  StridedView view{.strides = Strides(rank)};
  int64_t stride = 1;
  for (size_t i = map.size(); i-- > 0; stride *= dense[i]) {
    view.offset += map[i].start * stride;
    if (map[i].along != kNone) view.strides[map[i].along] += map[i].step * stride;
  }
  return view;
}

}  // namespace gpuyard::server
