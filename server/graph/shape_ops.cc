#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/graph/ops.h"
#include "server/protocol/strides.h"

namespace gpuyard::server {
namespace {

using Integers = std::vector<int64_t>;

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

absl::StatusOr<Specializer> ReadIdentity(AttributeReader& /*attributes*/) {
  return [](Operands operands) { return Operation{*operands[0]}; };
}

absl::StatusOr<Specializer> ReadReshape(AttributeReader& attributes) {
  ASSIGN_OR_RETURN(const Integers wanted, attributes.ReadIntegers("shape"));
  ASSIGN_OR_RETURN(const int64_t allow_zero, attributes.ReadInteger("allowzero", 0));
  return [=](Operands operands) -> absl::StatusOr<Operation> {
    const Shape& input = operands[0]->shape;
    TensorType type{operands[0]->dtype, wanted};
    for (size_t i = 0; i < std::min(wanted.size(), input.size()); ++i) {
      if (wanted[i] == 0 && allow_zero == 0) type.shape[i] = input[i];
    }
    const auto inferred = std::ranges::find(type.shape, -1);
    if (inferred != type.shape.end()) *inferred = 1;
    RETURN_IF_ERROR(ValidateType(type));
    const int64_t known = ElementCount(type.shape);
    if (inferred != type.shape.end() && known > 0) *inferred = ElementCount(input) / known;
    if (ElementCount(type.shape) != ElementCount(input) ||
        (inferred != type.shape.end() && known == 0)) {
      return Mismatch("cannot reshape ", ShapeText(input), " to [", absl::StrJoin(wanted, ", "),
                      "]");
    }
    return Operation{type};
  };
}

absl::StatusOr<Specializer> ReadSqueeze(AttributeReader& attributes) {
  ASSIGN_OR_RETURN(const std::optional<Integers> listed, attributes.ReadOptionalIntegers("axes"));
  return [=](Operands operands) -> absl::StatusOr<Operation> {
    const Shape& input = operands[0]->shape;
    ASSIGN_OR_RETURN(const Integers axes,
                     ResolveAxes(listed.value_or(Integers()), std::ssize(input)));
    TensorType type{operands[0]->dtype};
    for (int64_t i = 0; i < std::ssize(input); ++i) {
      const bool dropped = listed.has_value() ? std::ranges::count(axes, i) > 0 : input[i] == 1;
      if (!dropped) {
        type.shape.push_back(input[i]);
      } else if (input[i] != 1) {
        return Mismatch("cannot drop axis ", i, " of ", ShapeText(input), ", whose size is not 1");
      }
    }
    return Operation{type};
  };
}

absl::StatusOr<Specializer> ReadUnsqueeze(AttributeReader& attributes) {
  ASSIGN_OR_RETURN(const Integers listed, attributes.ReadIntegers("axes"));
  return [=](Operands operands) -> absl::StatusOr<Operation> {
    const Shape& input = operands[0]->shape;
    const int64_t rank = std::ssize(input) + std::ssize(listed);
    ASSIGN_OR_RETURN(const Integers axes, ResolveAxes(listed, rank));
    TensorType type{operands[0]->dtype, Shape(rank, kUnknownSize)};
    for (const int64_t axis : axes) type.shape[axis] = 1;
    auto next = input.begin();
    for (int64_t& size : type.shape) {
      if (size == kUnknownSize) size = *next++;
    }
    RETURN_IF_ERROR(ValidateType(type));
    return Operation{type};
  };
}

struct Range {
  int64_t start;
  int64_t count;
};

// ONNX's rule: bounds count from the end if negative, and are then clamped.
Range ClampRange(int64_t start, int64_t end, int64_t step, int64_t size) {
  if (size == 0) return {0, 0};
  const int64_t last = step > 0 ? size : size - 1;
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, last);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, step > 0 ? 0 : -1, last);
  if (step > 0) return {start, end > start ? (end - start - 1) / step + 1 : 0};
  return {start, end < start ? (end - start + 1) / step + 1 : 0};
}

absl::StatusOr<Specializer> ReadSlice(AttributeReader& attributes) {
  ASSIGN_OR_RETURN(const Integers starts, attributes.ReadIntegers("starts"));
  ASSIGN_OR_RETURN(const Integers ends, attributes.ReadIntegers("ends"));
  ASSIGN_OR_RETURN(std::optional<Integers> listed, attributes.ReadOptionalIntegers("axes"));
  ASSIGN_OR_RETURN(std::optional<Integers> steps, attributes.ReadOptionalIntegers("steps"));
  if (!listed.has_value()) {
    listed.emplace(starts.size());
    std::iota(listed->begin(), listed->end(), 0);
  }
  if (!steps.has_value()) steps.emplace(starts.size(), 1);
  if (ends.size() != starts.size() || listed->size() != starts.size() ||
      steps->size() != starts.size() || std::ranges::count(*steps, 0) > 0) {
    return InvalidArgument("INVALID_GRAPH",
                           "starts, ends, axes and steps must be equally long, with no step of 0");
  }
  return [=](Operands operands) -> absl::StatusOr<Operation> {
    const TensorType& input = *operands[0];
    ASSIGN_OR_RETURN(const Integers axes, ResolveAxes(*listed, std::ssize(input.shape)));
    StridedCopyKernel kernel{.element_bytes = DTypeSize(input.dtype),
                             .shape = input.shape,
                             .strides = BroadcastStrides(input.shape, input.shape)};
    for (size_t i = 0; i < axes.size(); ++i) {
      const Range range = ClampRange(starts[i], ends[i], (*steps)[i], input.shape[axes[i]]);
      kernel.shape[axes[i]] = range.count;
      kernel.offset += range.start * kernel.strides[axes[i]];
      // A step that is never taken may be large enough to overflow.
      if (range.count > 1) kernel.strides[axes[i]] *= (*steps)[i];
    }
    const TensorType type{input.dtype, kernel.shape};
    MergeDimensions(kernel.shape, {&kernel.strides, 1});
    return Operation{.type = type, .kernel = std::move(kernel), .read_bytes = ByteSize(type)};
  };
}

constexpr auto kOps = std::to_array<OpDefinition>({
    {"Identity", 1, ReadIdentity},
    {"Reshape", 1, ReadReshape},
    {"Squeeze", 1, ReadSqueeze},
    {"Unsqueeze", 1, ReadUnsqueeze},
    {"Slice", 1, ReadSlice},
});

}  // namespace

std::span<const OpDefinition> ShapeOps() { return kOps; }

}  // namespace gpuyard::server
