// ONNX's rules for the ops that rearrange a tensor, shared by the server and the C++ client.
// An input may have unknown sizes, which fit anything. Errors are SHAPE_MISMATCH.
#pragma once

#include <optional>
#include <vector>

#include "gpuyard/shape.h"

namespace gpuyard {

using Integers = std::vector<int64_t>;

absl::StatusOr<Shape> ReshapeShape(const Shape& input, const Integers& wanted, bool allow_zero);
// Without axes, it drops the sizes that are known to be 1.
absl::StatusOr<Shape> SqueezeShape(const Shape& input, const std::optional<Integers>& axes);
absl::StatusOr<Shape> UnsqueezeShape(const Shape& input, const Integers& axes);

struct SliceBounds {
  Integers starts;
  Integers ends;
  std::optional<Integers> axes;
  std::optional<Integers> steps;
};

// The elements taken along one axis.
struct Range {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
};

// Fails with INVALID_GRAPH if the lists could suit no input.
absl::Status CheckSliceBounds(const SliceBounds& bounds);
// One for each axis of the input. The bounds must have passed their check.
absl::StatusOr<std::vector<Range>> SliceRanges(const Shape& input, const SliceBounds& bounds);

}  // namespace gpuyard
