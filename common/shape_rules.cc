#include "common/shape_rules.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <numeric>

#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

template <typename... Parts>
absl::Status Mismatch(const Parts&... parts) {
  return InvalidArgument("SHAPE_MISMATCH", absl::StrCat(parts...));
}

// Counts negative axes from the end.
absl::StatusOr<Integers> ResolveAxes(Integers axes, int64_t rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    if (axis < -rank || axis >= rank) {
      return Mismatch("axis ", axis, " is out of range for ", rank, " dimensions");
    }
    if (axis < 0) axis += rank;
    if (seen[axis]) return Mismatch("axis ", axis, " is listed twice");
    seen[axis] = true;
  }
  return axes;
}

// Bounds count from the end if negative, and are then clamped.
Range ClampRange(int64_t start, int64_t end, int64_t step, int64_t size) {
  if (size == 0 || size == kUnknownSize) return {0, step, size};
  const int64_t last = step > 0 ? size : size - 1;
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, last);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, step > 0 ? 0 : -1, last);
  if (step > 0) return {start, step, end > start ? (end - start - 1) / step + 1 : 0};
  return {start, step, end < start ? (end - start + 1) / step + 1 : 0};
}

}  // namespace

absl::StatusOr<Shape> ReshapeShape(const Shape& input, const Integers& wanted, bool allow_zero) {
  const auto mismatch = [&] {
    return Mismatch("cannot reshape ", ShapeText(input), " to [", absl::StrJoin(wanted, ", "), "]");
  };
  if (std::ranges::count(wanted, -1) > 1) return mismatch();
  Shape shape = wanted;
  for (size_t i = 0; i < std::min(wanted.size(), input.size()); ++i) {
    if (wanted[i] == 0 && !allow_zero) shape[i] = input[i];
  }
  TensorType known{DType::kUInt8, shape};
  std::ranges::replace(known.shape, kUnknownSize, 1);
  RETURN_IF_ERROR(ValidateType(known));
  if (std::ranges::count(input, kUnknownSize) > 0) return shape;
  if (const auto inferred = std::ranges::find(shape, -1); inferred != shape.end()) {
    if (ElementCount(known.shape) == 0) return mismatch();
    *inferred = ElementCount(input) / ElementCount(known.shape);
  }
  if (ElementCount(shape) != ElementCount(input)) return mismatch();
  return shape;
}

absl::StatusOr<Shape> SqueezeShape(const Shape& input, const std::optional<Integers>& axes) {
  ASSIGN_OR_RETURN(const Integers listed,
                   ResolveAxes(axes.value_or(Integers()), std::ssize(input)));
  Shape shape;
  for (int64_t i = 0; i < std::ssize(input); ++i) {
    const bool dropped = axes.has_value() ? std::ranges::count(listed, i) > 0 : input[i] == 1;
    if (!dropped) {
      shape.push_back(input[i]);
    } else if (input[i] != 1 && input[i] != kUnknownSize) {
      return Mismatch("cannot drop axis ", i, " of ", ShapeText(input), ", whose size is not 1");
    }
  }
  return shape;
}

absl::StatusOr<Shape> UnsqueezeShape(const Shape& input, const Integers& axes) {
  Shape shape(input.size() + axes.size(), 1);
  RETURN_IF_ERROR(ValidateType({DType::kUInt8, shape}));
  ASSIGN_OR_RETURN(const Integers added, ResolveAxes(axes, std::ssize(shape)));
  auto next = input.begin();
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    if (std::ranges::count(added, i) == 0) shape[i] = *next++;
  }
  return shape;
}

absl::Status CheckSliceBounds(const SliceBounds& bounds) {
  const Integers ones(bounds.starts.size(), 1);
  const Integers steps = bounds.steps.value_or(ones);
  if (bounds.ends.size() == ones.size() && bounds.axes.value_or(ones).size() == ones.size() &&
      steps.size() == ones.size() && std::ranges::count(steps, 0) == 0) {
    return absl::OkStatus();
  }
  return InvalidArgument("INVALID_GRAPH",
                         "starts, ends, axes and steps must be equally long, with no step of 0");
}

absl::StatusOr<std::vector<Range>> SliceRanges(const Shape& input, const SliceBounds& bounds) {
  Integers leading(bounds.starts.size());
  std::iota(leading.begin(), leading.end(), 0);
  ASSIGN_OR_RETURN(const Integers axes,
                   ResolveAxes(bounds.axes.value_or(leading), std::ssize(input)));
  std::vector<Range> ranges;
  for (const int64_t size : input) ranges.push_back({.count = size});
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t step = bounds.steps.has_value() ? (*bounds.steps)[i] : 1;
    ranges[axes[i]] = ClampRange(bounds.starts[i], bounds.ends[i], step, input[axes[i]]);
  }
  return ranges;
}

}  // namespace gpuyard
