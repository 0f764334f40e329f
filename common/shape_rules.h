// ONNX's rules for the shapes of ops' results, shared by the server and the C++ client.
// An input may have unknown sizes, which fit anything. Errors are SHAPE_MISMATCH.
#pragma once

#include <absl/strings/str_cat.h>

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "gpuyard/errors.h"
#include "gpuyard/shape.h"

namespace gpuyard {

using Integers = std::vector<int64_t>;

template <typename... Parts>
absl::Status WrongShape(const Parts&... parts) {
  return InvalidArgument("SHAPE_MISMATCH", absl::StrCat(parts...));
}

// These count negative axes from the end.
absl::StatusOr<int64_t> ResolveAxis(int64_t axis, int64_t rank);
absl::StatusOr<Integers> ResolveAxes(Integers axes, int64_t rank);

// Fails unless broadcasting `operand` with `target` gives `target`. `role` names the operand.
absl::Status CheckBroadcastsTo(std::string_view role, const Shape& operand, const Shape& target);

absl::StatusOr<Shape> ReduceShape(const Shape& input, const Integers& axes, bool keep_dims);
absl::StatusOr<Shape> GemmShape(const Shape& a, const Shape& b, bool transpose_a, bool transpose_b);

absl::StatusOr<Shape> FlattenShape(const Shape& input, int64_t axis);
// The input's axis for each of the result's. Without `perm` they are reversed.
absl::StatusOr<Integers> TransposeOrder(int64_t rank, const std::optional<Integers>& perm);
absl::StatusOr<Shape> ConcatShape(std::span<const Shape> inputs, int64_t axis);
// The parts of an axis of this size. Give either their sizes or their number.
absl::StatusOr<Integers> SplitSizes(int64_t size, const std::optional<Integers>& sizes,
                                    std::optional<int64_t> parts);
absl::StatusOr<Shape> GatherShape(const Shape& data, const Shape& indices, int64_t axis);

// Pads for all the axes: first those before each, then those after. Negative ones crop.
absl::StatusOr<Integers> PadsOfAllAxes(int64_t rank, const Integers& pads,
                                       const std::optional<Integers>& axes);
// Takes what PadsOfAllAxes gives.
absl::StatusOr<Shape> PadShape(const Shape& input, const Integers& pads);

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
struct AxisRange {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
};

// Fails with INVALID_GRAPH if the lists could suit no input.
absl::Status CheckSliceBounds(const SliceBounds& bounds);
// One for each axis of the input. The bounds must have passed their check.
absl::StatusOr<std::vector<AxisRange>> SliceRanges(const Shape& input, const SliceBounds& bounds);

}  // namespace gpuyard
