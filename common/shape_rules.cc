#include "common/shape_rules.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <numeric>

#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

// A size or a pad past this could suit no tensor, and sums of a few cannot overflow.
constexpr int64_t kMaxSize = int64_t{1} << 56;
constexpr int64_t kMaxSplitParts = 1 << 16;

bool SizesFit(int64_t a, int64_t b) { return a == b || a == kUnknownSize || b == kUnknownSize; }

int64_t SizeOfAll(std::span<const int64_t> sizes) {
  if (std::ranges::count(sizes, kUnknownSize) > 0) return kUnknownSize;
  return ElementCount({sizes.begin(), sizes.end()});
}

// Bounds count from the end if negative, and are then clamped.
AxisRange ClampRange(int64_t start, int64_t end, int64_t step, int64_t size) {
  if (size == 0 || size == kUnknownSize) return {0, step, size};
  const int64_t last = step > 0 ? size : size - 1;
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, last);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, step > 0 ? 0 : -1, last);
  if (step > 0) return {start, step, end > start ? (end - start - 1) / step + 1 : 0};
  return {start, step, end < start ? (end - start + 1) / step + 1 : 0};
}

}  // namespace

absl::StatusOr<int64_t> ResolveAxis(int64_t axis, int64_t rank) {
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  return WrongShape("axis ", axis, " is out of range for ", rank, " dimensions");
}

absl::StatusOr<Integers> ResolveAxes(Integers axes, int64_t rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    ASSIGN_OR_RETURN(axis, ResolveAxis(axis, rank));
    if (seen[axis]) return WrongShape("axis ", axis, " is listed twice");
    seen[axis] = true;
  }
  return axes;
}

absl::Status CheckBroadcastsTo(std::string_view role, const Shape& operand, const Shape& target) {
  const auto fits = [](int64_t size, int64_t wanted) {
    return size == 1 || SizesFit(size, wanted);
  };
  if (operand.size() <= target.size() &&
      std::equal(operand.rbegin(), operand.rend(), target.rbegin(), fits)) {
    return absl::OkStatus();
  }
  return WrongShape(role, " has shape ", ShapeText(operand), ", which does not broadcast to ",
                    ShapeText(target));
}

absl::StatusOr<Shape> ReduceShape(const Shape& input, const Integers& axes, bool keep_dims) {
  ASSIGN_OR_RETURN(const Integers reduced, ResolveAxes(axes, std::ssize(input)));
  Shape shape;
  for (int64_t i = 0; i < std::ssize(input); ++i) {
    const bool kept = std::ranges::count(reduced, i) == 0;
    if (kept || keep_dims) shape.push_back(kept ? input[i] : 1);
  }
  return shape;
}

absl::StatusOr<Shape> GemmShape(const Shape& a, const Shape& b, bool transpose_a,
                                bool transpose_b) {
  if (a.size() != 2 || b.size() != 2) {
    return WrongShape("it takes two matrices, not ", ShapeText(a), " and ", ShapeText(b),
                      "; MatMul takes other shapes");
  }
  return MatMulShape(transpose_a ? Shape{a[1], a[0]} : a, transpose_b ? Shape{b[1], b[0]} : b);
}

absl::StatusOr<Shape> FlattenShape(const Shape& input, int64_t axis) {
  if (axis != std::ssize(input)) {
    ASSIGN_OR_RETURN(axis, ResolveAxis(axis, std::ssize(input)));
  }
  return Shape{SizeOfAll(std::span(input).first(axis)), SizeOfAll(std::span(input).subspan(axis))};
}

absl::StatusOr<Integers> TransposeOrder(int64_t rank, const std::optional<Integers>& perm) {
  if (!perm.has_value()) {
    Integers reversed(rank);
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    return reversed;
  }
  if (std::ssize(*perm) == rank) return ResolveAxes(*perm, rank);
  return WrongShape("perm lists ", perm->size(), " axes, but the input has ", rank);
}

absl::StatusOr<Shape> ConcatShape(std::span<const Shape> inputs, int64_t axis) {
  Shape shape = inputs[0];
  ASSIGN_OR_RETURN(axis, ResolveAxis(axis, std::ssize(shape)));
  for (const Shape& input : inputs.subspan(1)) {
    bool fits = input.size() == shape.size();
    for (int64_t i = 0; fits && i < std::ssize(shape); ++i) {
      if (i != axis) {
        fits = SizesFit(shape[i], input[i]);
        shape[i] = std::max(shape[i], input[i]);
      } else if (shape[i] == kUnknownSize || input[i] == kUnknownSize) {
        shape[i] = kUnknownSize;
      } else {
        shape[i] = std::min(shape[i] + input[i], 2 * kMaxSize);
      }
    }
    if (fits) continue;
    return WrongShape("cannot join ", ShapeText(inputs[0]), " and ", ShapeText(input), " on axis ",
                      axis, ": all their other sizes must be equal");
  }
  return shape;
}

absl::StatusOr<Integers> SplitSizes(int64_t size, const std::optional<Integers>& sizes,
                                    std::optional<int64_t> parts) {
  if (sizes.has_value() == parts.has_value()) {
    return InvalidArgument("INVALID_GRAPH", "it needs either split or num_outputs, but not both");
  }
  const int64_t count = parts.has_value() ? *parts : std::ssize(*sizes);
  if (count < 1 || count > kMaxSplitParts) {
    return WrongShape("it can make 1 to ", kMaxSplitParts, " parts, not ", count);
  }
  if (parts.has_value()) {
    if (size == kUnknownSize) return Integers(count, kUnknownSize);
    Integers equal(count, (size + count - 1) / count);
    equal.back() = size - equal[0] * (count - 1);
    if (equal.back() >= 0) return equal;
    return WrongShape("a size of ", size, " does not make ", count,
                      " parts of which only the last is smaller; give their sizes");
  }
  int64_t left = size == kUnknownSize ? kMaxSize : size;
  for (const int64_t part : *sizes) left = part < 0 || part > left ? -1 : left - part;
  if (left == 0 || (left > 0 && size == kUnknownSize)) return *sizes;
  return WrongShape("cannot split a size of ", size, " into [", absl::StrJoin(*sizes, ", "), "]");
}

absl::StatusOr<Shape> GatherShape(const Shape& data, const Shape& indices, int64_t axis) {
  ASSIGN_OR_RETURN(axis, ResolveAxis(axis, std::ssize(data)));
  Shape shape = data;
  shape.insert(shape.erase(shape.begin() + axis), indices.begin(), indices.end());
  return shape;
}

absl::StatusOr<Integers> PadsOfAllAxes(int64_t rank, const Integers& pads,
                                       const std::optional<Integers>& axes) {
  Integers every(rank);
  std::iota(every.begin(), every.end(), 0);
  ASSIGN_OR_RETURN(const Integers padded, ResolveAxes(axes.value_or(every), rank));
  if (pads.size() != 2 * padded.size()) {
    return WrongShape("pads has ", pads.size(), " numbers, but needs two for each of ",
                      padded.size(), " axes");
  }
  Integers all(2 * rank);
  for (size_t i = 0; i < padded.size(); ++i) {
    all[padded[i]] = std::clamp(pads[i], -2 * kMaxSize, 2 * kMaxSize);
    all[rank + padded[i]] = std::clamp(pads[padded.size() + i], -2 * kMaxSize, 2 * kMaxSize);
  }
  return all;
}

absl::StatusOr<Shape> PadShape(const Shape& input, const Integers& pads) {
  Shape shape = input;
  for (size_t i = 0; i < input.size(); ++i) {
    if (input[i] == kUnknownSize) continue;
    const int64_t before = pads[i];
    const int64_t after = pads[input.size() + i];
    if (input[i] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0) < 0) {
      return WrongShape("its pads crop more than all of axis ", i, " of ", ShapeText(input));
    }
    shape[i] += before + after;
  }
  return shape;
}

absl::StatusOr<Shape> ReshapeShape(const Shape& input, const Integers& wanted, bool allow_zero) {
  const auto mismatch = [&] {
    return WrongShape("cannot reshape ", ShapeText(input), " to [", absl::StrJoin(wanted, ", "),
                      "]");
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
      return WrongShape("cannot drop axis ", i, " of ", ShapeText(input), ", whose size is not 1");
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

absl::StatusOr<std::vector<AxisRange>> SliceRanges(const Shape& input, const SliceBounds& bounds) {
  Integers leading(bounds.starts.size());
  std::iota(leading.begin(), leading.end(), 0);
  ASSIGN_OR_RETURN(const Integers axes,
                   ResolveAxes(bounds.axes.value_or(leading), std::ssize(input)));
  std::vector<AxisRange> ranges;
  for (const int64_t size : input) ranges.push_back({.count = size});
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t step = bounds.steps.has_value() ? (*bounds.steps)[i] : 1;
    ranges[axes[i]] = ClampRange(bounds.starts[i], bounds.ends[i], step, input[axes[i]]);
  }
  return ranges;
}

}  // namespace gpuyard
