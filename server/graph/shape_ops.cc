#include <algorithm>
#include <array>

#include "common/status_macros.h"
#include "server/graph/call.h"
#include "server/graph/formulas.h"
#include "server/graph/op_families.h"
#include "server/graph/products.h"

namespace gpuyard::server {
namespace {

using Reshaped = absl::StatusOr<Value>;

Reshaped WithShape(Value x, absl::StatusOr<Shape> shape) {
  RETURN_IF_ERROR(shape.status());
  return Reshape(x, *std::move(shape));
}

Reshaped ReshapeOp(Call& call) {
  ASSIGN_OR_RETURN(const Integers wanted, call.Setting(1));
  return WithShape(call[0], ReshapeShape(call[0].shape(), wanted, call.Flag("allowzero")));
}

Reshaped Flatten(Call& call) {
  return WithShape(call[0], FlattenShape(call[0].shape(), call.Integer("axis")));
}

Reshaped Squeeze(Call& call) {
  ASSIGN_OR_RETURN(const std::optional<Integers> axes, call.OptionalSetting(1));
  return WithShape(call[0], SqueezeShape(call[0].shape(), axes));
}

Reshaped Unsqueeze(Call& call) {
  ASSIGN_OR_RETURN(const Integers axes, call.Setting(1));
  return WithShape(call[0], UnsqueezeShape(call[0].shape(), axes));
}

Reshaped TransposeOp(Call& call) {
  const Value x = call[0];
  ASSIGN_OR_RETURN(const Integers order, TransposeOrder(x.rank(), call.List("perm")));
  const bool swaps_last_two = x.rank() >= 2 && std::is_sorted(order.begin(), order.end() - 1) &&
                              order.back() == x.rank() - 2;
  if (swaps_last_two && call.store().OnlyReadBy(x.id(), call.store().node())) {
    if (const Value folded = TransposedProduct(x); folded.present()) return folded;
  }
  return Transpose(x, order);
}

Reshaped SliceOp(Call& call) {
  SliceBounds bounds;
  ASSIGN_OR_RETURN(bounds.starts, call.Setting(1));
  ASSIGN_OR_RETURN(bounds.ends, call.Setting(2));
  ASSIGN_OR_RETURN(bounds.axes, call.OptionalSetting(3));
  ASSIGN_OR_RETURN(bounds.steps, call.OptionalSetting(4));
  RETURN_IF_ERROR(CheckSliceBounds(bounds));
  ASSIGN_OR_RETURN(const std::vector<AxisRange> ranges, SliceRanges(call[0].shape(), bounds));
  return Slice(call[0], ranges);
}

Reshaped Split(Call& call) {
  const Value x = call[0];
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), x.rank()));
  ASSIGN_OR_RETURN(const std::optional<Integers> given, call.OptionalSetting(1));
  std::optional<int64_t> count;
  if (call.Has("num_outputs")) count = call.Integer("num_outputs");
  ASSIGN_OR_RETURN(const Integers sizes, SplitSizes(x.shape()[axis], given, count));
  int64_t start = sizes[0];
  for (const int64_t size : std::span(sizes).subspan(1)) {
    call.later_outputs.push_back(Slice(x, axis, {std::exchange(start, start + size), 1, size}));
  }
  return Slice(x, axis, {.count = sizes[0]});
}

Reshaped Expand(Call& call) {
  ASSIGN_OR_RETURN(const Integers wanted, call.Setting(1));
  RETURN_IF_ERROR(ValidateType({call[0].dtype(), wanted}));
  ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(call[0].shape(), wanted));
  return Broadcast(call[0], std::move(shape));
}

Reshaped PadWithValue(Value x, int64_t axis, int64_t before, int64_t after, Value fill) {
  const auto margin = [&](int64_t size) {
    Shape shape = x.shape();
    shape[axis] = size;
    return Broadcast(fill, std::move(shape));
  };
  return Concatenate(std::array{margin(before), x, margin(after)}, axis);
}

Reshaped PadFromItself(Value x, int64_t axis, int64_t before, int64_t after,
                       std::string_view mode) {
  const int64_t size = x.shape()[axis];
  if (size == 0) {
    return WrongShape("axis ", axis, " is empty, so mode ", mode, " has nothing to repeat");
  }
  const auto integer = [&](int64_t number) { return Literal(x.store(), DType::kInt64, {number}); };
  const Value at = Positions(x.store(), before + size + after) - integer(before);
  if (mode == "edge" || size == 1) return Gather(x, Min(Max(at, 0), integer(size - 1)), axis);
  const Value period = integer(mode == "wrap" ? size : 2 * (size - 1));
  const Value phase = Apply(ElementOp::kMod, at, period);
  return Gather(x, mode == "wrap" ? phase : Min(phase, period - phase), axis);
}

Reshaped Pad(Call& call) {
  Value x = call[0];
  ASSIGN_OR_RETURN(const Integers given, call.Setting(1));
  ASSIGN_OR_RETURN(const std::optional<Integers> axes, call.OptionalSetting(3));
  ASSIGN_OR_RETURN(const Integers pads, PadsOfAllAxes(x.rank(), given, axes));
  ASSIGN_OR_RETURN(const Shape shape, PadShape(x.shape(), pads));
  RETURN_IF_ERROR(ValidateType({x.dtype(), shape}));
  if (call[2].present() && call[2].count() != 1) {
    return WrongShape("constant_value must have one element");
  }
  const Value fill = call[2].present() ? Reshape(call[2], {}) : Literal(x, 0);
  const std::string& mode = call.Text("mode");
  for (int64_t axis = x.rank(); axis-- > 0;) {
    const int64_t before = std::max<int64_t>(pads[axis], 0);
    const int64_t after = std::max<int64_t>(pads[x.rank() + axis], 0);
    const int64_t kept = shape[axis] - before - after;
    if (kept != x.shape()[axis]) x = Slice(x, axis, {before - pads[axis], 1, kept});
    if (before + after == 0) continue;
    ASSIGN_OR_RETURN(x, mode == "constant" ? PadWithValue(x, axis, before, after, fill)
                                           : PadFromItself(x, axis, before, after, mode));
  }
  return x;
}

}  // namespace

std::vector<OpDefinition> ShapeOps() {
  const InputSpec data = Operand("data");
  const InputSpec axes = Optional(Setting("axes"));
  return {
      Described({"Identity", {data}, kAnyDType, [](Call& call) -> Reshaped { return call[0]; }},
                {"`x`, on the device of the current scope.", "same"}),
      Described(
          {"Reshape", {data, Setting("shape")}, kAnyDType, ReshapeOp, {FlagAttribute("allowzero")}},
          {"One size may be -1. A 0 copies the size that `x` has there, unless `allowzero` is set.",
           "reshape"}),
      Described({"Flatten", {data}, kAnyDType, Flatten, {IntegerAttribute("axis", 1)}},
                {"A matrix whose rows are the axes before `axis`.", "flatten"}),
      Described({"Squeeze", {data, axes}, kAnyDType, Squeeze},
                {"Drops axes of size 1: those given, or all.", "squeeze"}),
      Described({"Unsqueeze", {data, Setting("axes")}, kAnyDType, Unsqueeze},
                {"Inserts axes of size 1, at these places in the result.", "unsqueeze"}),
      Described({"Transpose", {data}, kAnyDType, TransposeOp, {ListAttribute("perm")}},
                {"Axis `i` of the result is axis `perm[i]` of `x`. The default reverses them.",
                 "transpose"}),
      Described({"Expand", {data, Setting("shape")}, kAnyDType, Expand},
                {"`x` broadcast with a tensor of that shape.", "expand"}),
      Described(
          {"Slice",
           {data, Setting("starts"), Setting("ends"), axes, Optional(Setting("steps"))},
           kAnyDType,
           SliceOp},
          {"From `starts` up to `ends`. Negative bounds count from the end, and all are clamped.",
           "slice"}),
      Described({"Split",
                 {data, Optional(Setting("split"))},
                 kAnyDType,
                 Split,
                 {IntegerAttribute("axis", 0), IntegerAttribute("num_outputs")},
                 {"parts..."}},
                {"Cuts `x` into parts of given sizes, or into equal ones but for a smaller last.",
                 "split"}),
      Described({"Concat",
                 {Operands("inputs")},
                 kAnyDType,
                 [](Call& call) { return Concatenate(call.inputs(), call.Integer("axis")); },
                 {Required(IntegerAttribute("axis"))}},
                {"Joins tensors along `axis`.", "concat"}),
      Described({"Gather",
                 {data, Operand("indices", &kIndices)},
                 kAnyDType,
                 [](Call& call) { return Gather(call[0], call[1], call.Integer("axis")); },
                 {IntegerAttribute("axis", 0)}},
                {"The entries at `indices` along `axis`. Negative indices count from the end.",
                 "gather"}),
      Described(
          {"Pad",
           {data, Setting("pads"), Optional(Operand("constant_value")), axes},
           kAnyDType,
           Pad,
           {ChoiceAttribute("mode", {"constant", "reflect", "edge", "wrap"})}},
          {"`pads` has the amount before each axis, and then that after each. A negative one cuts.",
           "pad"}),
  };
}

}  // namespace gpuyard::server
