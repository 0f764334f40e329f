#include <array>

#include "common/shape_rules.h"
#include "common/status_macros.h"
#include "server/graph/ops.h"
#include "server/protocol/strides.h"

namespace gpuyard::server {
namespace {

// An op whose result is its input's bytes, under the shape that `rule` gives.
Specializer View(std::function<absl::StatusOr<Shape>(const Shape&)> rule) {
  return [rule = std::move(rule)](Operands operands) -> absl::StatusOr<Operation> {
    TensorType type{operands[0]->dtype};
    ASSIGN_OR_RETURN(type.shape, rule(operands[0]->shape));
    RETURN_IF_ERROR(ValidateType(type));
    return Operation{std::move(type)};
  };
}

absl::StatusOr<Specializer> ReadIdentity(AttributeReader& /*attributes*/) {
  return [](Operands operands) { return Operation{*operands[0]}; };
}

absl::StatusOr<Specializer> ReadReshape(AttributeReader& attributes) {
  ASSIGN_OR_RETURN(const Integers wanted, attributes.ReadIntegers("shape"));
  ASSIGN_OR_RETURN(const int64_t allow_zero, attributes.ReadInteger("allowzero", 0));
  return View([=](const Shape& input) { return ReshapeShape(input, wanted, allow_zero != 0); });
}

absl::StatusOr<Specializer> ReadSqueeze(AttributeReader& attributes) {
  ASSIGN_OR_RETURN(const std::optional<Integers> axes, attributes.ReadOptionalIntegers("axes"));
  return View([=](const Shape& input) { return SqueezeShape(input, axes); });
}

absl::StatusOr<Specializer> ReadUnsqueeze(AttributeReader& attributes) {
  ASSIGN_OR_RETURN(const Integers axes, attributes.ReadIntegers("axes"));
  return View([=](const Shape& input) { return UnsqueezeShape(input, axes); });
}

absl::StatusOr<Operation> Slice(const TensorType& input, const SliceBounds& bounds) {
  ASSIGN_OR_RETURN(const std::vector<Range> ranges, SliceRanges(input.shape, bounds));
  StridedCopyKernel kernel{.element_bytes = DTypeSize(input.dtype),
                           .strides = BroadcastStrides(input.shape, input.shape)};
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    kernel.shape.push_back(ranges[axis].count);
    kernel.offset += ranges[axis].start * kernel.strides[axis];
    // A step that is never taken may be large enough to overflow.
    if (ranges[axis].count > 1) kernel.strides[axis] *= ranges[axis].step;
  }
  const TensorType type{input.dtype, kernel.shape};
  MergeDimensions(kernel.shape, {&kernel.strides, 1});
  return Operation{.type = type, .kernel = std::move(kernel), .read_bytes = ByteSize(type)};
}

absl::StatusOr<Specializer> ReadSlice(AttributeReader& attributes) {
  SliceBounds bounds;
  ASSIGN_OR_RETURN(bounds.starts, attributes.ReadIntegers("starts"));
  ASSIGN_OR_RETURN(bounds.ends, attributes.ReadIntegers("ends"));
  ASSIGN_OR_RETURN(bounds.axes, attributes.ReadOptionalIntegers("axes"));
  ASSIGN_OR_RETURN(bounds.steps, attributes.ReadOptionalIntegers("steps"));
  RETURN_IF_ERROR(CheckSliceBounds(bounds));
  return [=](Operands operands) { return Slice(*operands[0], bounds); };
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
