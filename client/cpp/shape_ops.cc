// The ops that rearrange tensors of any dtype.

#include <algorithm>
#include <numeric>

#include "client/cpp/op_call.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "gpuyard/ops.h"

namespace gpuyard {
namespace {

using namespace internal;
using MaybeShape = absl::StatusOr<std::optional<Shape>>;

// An op whose first input is `x`, and whose shape `rule` gives from that input's.
Node Rearrange(std::string_view op, const Operand& x, std::vector<Argument> arguments,
               Attributes attributes, std::string name,
               absl::FunctionRef<MaybeShape(const std::optional<Shape>&)> rule) {
  arguments.insert(arguments.begin(), x);
  return MakeNode(
      {op, Takes::kAny, std::move(arguments), std::move(name), x.where, std::move(attributes)},
      [rule](NodeState& node) -> absl::Status {
        ASSIGN_OR_RETURN(node.shape, rule(InputShape(node, 0)));
        return absl::OkStatus();
      });
}

// Sets the outputs' shapes.
absl::Status InferSplit(NodeState& node, const SplitOptions& options) {
  const KnownList split(options.split);
  if (split.given && !split.length) {
    return InvalidArgument("SHAPE_MISMATCH",
                           "the length of split must be known, since it is the number of outputs");
  }
  const std::optional<Shape> whole = InputShape(node, 0);
  int64_t axis = 0;
  if (whole) {
    ASSIGN_OR_RETURN(axis, ResolveAxis(options.axis, std::ssize(*whole)));
  }
  Integers sizes;
  if (split.IsDecided() || options.num_outputs) {
    ASSIGN_OR_RETURN(
        sizes, SplitSizes(whole ? (*whole)[axis] : kUnknownSize, split.sizes, options.num_outputs));
  } else {
    ASSIGN_OR_RETURN(sizes, SplitSizes(kUnknownSize, std::nullopt, *split.length));
  }
  for (const int64_t size : sizes) {
    OutputType& part = node.later_outputs.emplace_back(OutputType{node.dtype, whole});
    if (whole) (*part.shape)[axis] = size;
  }
  node.shape = node.later_outputs.front().shape;
  node.later_outputs.erase(node.later_outputs.begin());
  return absl::OkStatus();
}

MaybeShape WithUnknownSizes(std::optional<Shape> shape, const Integers& axes) {
  if (!shape) return shape;
  ASSIGN_OR_RETURN(const Integers resolved, ResolveAxes(axes, std::ssize(*shape)));
  for (const int64_t axis : resolved) (*shape)[axis] = kUnknownSize;
  return shape;
}

MaybeShape SlicedShape(const std::optional<Shape>& input, const SliceOptions& options) {
  const KnownList starts(Required(options.starts));
  const KnownList ends(Required(options.ends));
  const KnownList axes(options.axes);
  const KnownList steps(options.steps);
  const bool decided = starts.values && ends.values && steps.IsDecided();
  if (!axes.IsDecided() || !(starts.length || axes.given))
    return input ? std::optional(Shape(input->size(), kUnknownSize)) : input;
  if (!decided) {
    // The axes that are not cut keep their sizes.
    Integers leading(starts.length.value_or(0));
    std::iota(leading.begin(), leading.end(), 0);
    return WithUnknownSizes(input, axes.values.value_or(leading));
  }
  const SliceBounds bounds{*starts.values, *ends.values, axes.values, steps.values};
  RETURN_IF_ERROR(CheckSliceBounds(bounds));
  if (!input) return input;
  ASSIGN_OR_RETURN(const std::vector<AxisRange> ranges, SliceRanges(*input, bounds));
  Shape shape;
  for (const AxisRange& range : ranges) shape.push_back(range.count);
  return shape;
}

MaybeShape PaddedShape(const std::optional<Shape>& input, const KnownList& pads,
                       const KnownList& axes) {
  if (!input) return input;
  const int64_t rank = std::ssize(*input);
  if (!pads.values && axes.values) return WithUnknownSizes(input, *axes.values);
  if (!pads.values || !axes.IsDecided()) return Shape(rank, kUnknownSize);
  ASSIGN_OR_RETURN(const Integers all, PadsOfAllAxes(rank, *pads.values, axes.values));
  return PadShape(*input, all);
}

}  // namespace

Node Reshape(const Operand& x, const IntegerList& shape, ReshapeOptions options, std::string name) {
  const auto rule = [&](const std::optional<Shape>& input) -> MaybeShape {
    const KnownList wanted(Required(shape));
    if (!wanted.sizes) return std::nullopt;
    const Shape any(wanted.sizes->size(), kUnknownSize);
    if (wanted.values) return ReshapeShape(input.value_or(any), *wanted.values, options.allow_zero);
    Shape sizes = *wanted.sizes;
    if (!options.allow_zero) std::ranges::replace(sizes, 0, kUnknownSize);
    return sizes;
  };
  return Rearrange("Reshape", x, {{"shape", Required(shape)}},
                   {{"allowzero", Switch(options.allow_zero)}}, std::move(name), rule);
}

Node Flatten(const Operand& x, int64_t axis, std::string name) {
  const auto rule = [axis](const std::optional<Shape>& input) -> MaybeShape {
    if (!input) return Shape(2, kUnknownSize);
    return FlattenShape(*input, axis);
  };
  return Rearrange("Flatten", x, {}, {{"axis", axis}}, std::move(name), rule);
}

Node Squeeze(const Operand& x, const IntegerList& axes, std::string name) {
  const auto rule = [&](const std::optional<Shape>& input) -> MaybeShape {
    const KnownList dropped(axes);
    if (!dropped.IsDecided()) return ReducedShape(input, dropped, false);
    // An unknown size may turn out to be 1.
    if (!input || (!dropped.given && std::ranges::count(*input, kUnknownSize) > 0))
      return std::nullopt;
    return SqueezeShape(*input, dropped.values);
  };
  return Rearrange("Squeeze", x, {{"axes", axes}}, {}, std::move(name), rule);
}

Node Unsqueeze(const Operand& x, const IntegerList& axes, std::string name) {
  const auto rule = [&](const std::optional<Shape>& input) -> MaybeShape {
    const KnownList added(Required(axes));
    if (!input || !added.length) return std::nullopt;
    if (!added.values) return Shape(input->size() + *added.length, kUnknownSize);
    return UnsqueezeShape(*input, *added.values);
  };
  return Rearrange("Unsqueeze", x, {{"axes", Required(axes)}}, {}, std::move(name), rule);
}

Node Transpose(const Operand& x, const Integers& perm, std::string name) {
  const auto rule = [&](const std::optional<Shape>& input) -> MaybeShape {
    if (!input && perm.empty()) return input;
    const Shape sizes = input.value_or(Shape(perm.size(), kUnknownSize));
    ASSIGN_OR_RETURN(
        Shape shape,
        TransposeOrder(std::ssize(sizes), perm.empty() ? std::nullopt : std::optional(perm)));
    for (int64_t& axis : shape) axis = sizes[axis];
    return shape;
  };
  return Rearrange("Transpose", x, {}, perm.empty() ? Attributes() : Attributes{{"perm", perm}},
                   std::move(name), rule);
}

Node Concat(const Operands& operands, int64_t axis, std::string name, std::source_location where) {
  const auto infer = [axis](NodeState& node) -> absl::Status {
    if (node.inputs.empty()) return InvalidArgument("INVALID_GRAPH", "give at least one operand");
    std::vector<Shape> shapes = KnownInputShapes(node);
    if (shapes.empty()) return absl::OkStatus();
    if (shapes.size() < node.inputs.size()) shapes.emplace_back(shapes[0].size(), kUnknownSize);
    ASSIGN_OR_RETURN(node.shape, ConcatShape(shapes, axis));
    return absl::OkStatus();
  };
  return MakeNode(
      {"Concat", Takes::kAny, ArgumentsOf(operands), std::move(name), where, {{"axis", axis}}},
      infer);
}

std::vector<Node> Split(const Operand& x, const SplitOptions& options, std::string name) {
  Attributes attributes = {{"axis", options.axis}};
  if (options.num_outputs) attributes.emplace_back("num_outputs", *options.num_outputs);
  const Node first = MakeNode({"Split",
                               Takes::kAny,
                               {x, {"split", options.split}},
                               std::move(name),
                               x.where,
                               std::move(attributes)},
                              [&](NodeState& node) { return InferSplit(node, options); });
  const int64_t count = std::clamp<int64_t>(
      options.num_outputs.value_or(ListLength(options.split).value_or(1)), 1, kMaxListLength);
  std::vector<Node> parts;
  parts.reserve(count);
  for (int64_t i = 0; i < count; ++i) parts.push_back(first.output(i, x.where));
  return parts;
}

Node Slice(const Operand& x, const SliceOptions& options, std::string name) {
  const auto& [starts, ends, axes, steps] = options;
  const auto rule = [&](const std::optional<Shape>& input) { return SlicedShape(input, options); };
  return Rearrange(
      "Slice", x,
      {{"starts", Required(starts)}, {"ends", Required(ends)}, {"axes", axes}, {"steps", steps}},
      {}, std::move(name), rule);
}

Node Gather(const Operand& x, const Operand& indices, int64_t axis, std::string name) {
  const auto infer = [axis](NodeState& node) -> absl::Status {
    const std::optional<Shape> data = InputShape(node, 0);
    const std::optional<Shape> picks = InputShape(node, 1);
    if (!data) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Shape shape, GatherShape(*data, picks.value_or(Shape()), axis));
    if (picks) node.shape = shape;
    return absl::OkStatus();
  };
  return MakeNode({"Gather",
                   Takes::kAny,
                   {x, {"indices", indices, Takes::kIndices}},
                   std::move(name),
                   x.where,
                   {{"axis", axis}}},
                  infer);
}

Node Expand(const Operand& x, const IntegerList& shape, std::string name) {
  const auto rule = [&](const std::optional<Shape>& input) -> MaybeShape {
    const KnownList wanted(Required(shape));
    RETURN_IF_ERROR(CheckSizes(wanted));
    if (!input || !wanted.sizes) return std::nullopt;
    return BroadcastShapes(*input, *wanted.sizes);
  };
  return Rearrange("Expand", x, {{"shape", Required(shape)}}, {}, std::move(name), rule);
}

Node Pad(const Operand& x, const IntegerList& pads, const PadOptions& options, std::string name) {
  const auto infer = [&](NodeState& node) -> absl::Status {
    RETURN_IF_ERROR(SetChoice(node, "mode", options.mode, {"constant", "reflect", "edge", "wrap"}));
    ASSIGN_OR_RETURN(node.shape, PaddedShape(InputShape(node, 0), KnownList(Required(pads)),
                                             KnownList(options.axes)));
    return CheckScalar("constant_value", InputShape(node, 2));
  };
  return MakeNode({"Pad",
                   Takes::kAny,
                   {x, {"pads", Required(pads)}, options.constant_value, {"axes", options.axes}},
                   std::move(name),
                   x.where},
                  infer);
}

Node ShapeOf(const Operand& x, const ShapeOptions& options, std::string name) {
  const auto infer = [&](NodeState& node) {
    if (options.end) node.attributes.emplace_back("end", *options.end);
    if (const std::optional<Shape> input = InputShape(node, 0)) {
      const int64_t rank = std::ssize(*input);
      const auto place = [&](int64_t axis) {
        return input->begin() + std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
      };
      node.measured.emplace(place(options.start),
                            std::max(place(options.start), place(options.end.value_or(rank))));
    }
    node.dtype = DType::kInt64;
    node.shape = Shape{node.measured ? std::ssize(*node.measured) : kUnknownSize};
    return absl::OkStatus();
  };
  return MakeNode({"Shape", Takes::kAny, {x}, std::move(name), x.where, {{"start", options.start}}},
                  infer);
}

}  // namespace gpuyard
