// The rules of op_rules.h for the ops that rearrange elements.

#include <algorithm>
#include <numeric>

#include "client/cpp/op_rules.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal::rules {
namespace {

using MaybeShape = absl::StatusOr<std::optional<Shape>>;

absl::Status SetShape(NodeState& node, MaybeShape shape) {
  ASSIGN_OR_RETURN(node.shape, std::move(shape));
  return absl::OkStatus();
}

MaybeShape WithUnknownSizes(std::optional<Shape> shape, const Integers& axes) {
  if (!shape) return shape;
  ASSIGN_OR_RETURN(const Integers resolved, ResolveAxes(axes, std::ssize(*shape)));
  for (const int64_t axis : resolved) (*shape)[axis] = kUnknownSize;
  return shape;
}

MaybeShape SlicedShape(const std::optional<Shape>& input, const OpCall& call) {
  const KnownList starts = call.List("starts");
  const KnownList ends = call.List("ends");
  const KnownList axes = call.List("axes");
  const KnownList steps = call.List("steps");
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

absl::Status ReshapeRule(const OpCall& call, NodeState& node) {
  const KnownList wanted = call.List("shape");
  const bool allow_zero = call.Flag("allowzero");
  if (wanted.values) {
    const Shape any(wanted.values->size(), kUnknownSize);
    return SetShape(node,
                    ReshapeShape(InputShape(node, 0).value_or(any), *wanted.values, allow_zero));
  }
  node.shape = wanted.sizes;
  if (node.shape && !allow_zero) std::ranges::replace(*node.shape, 0, kUnknownSize);
  return absl::OkStatus();
}

absl::Status FlattenRule(const OpCall& call, NodeState& node) {
  const std::optional<Shape> input = InputShape(node, 0);
  if (!input) return SetShape(node, Shape(2, kUnknownSize));
  return SetShape(node, FlattenShape(*input, call.Integer("axis")));
}

absl::Status SqueezeRule(const OpCall& call, NodeState& node) {
  const std::optional<Shape> input = InputShape(node, 0);
  const KnownList dropped = call.List("axes");
  if (!dropped.IsDecided()) return SetShape(node, ReducedShape(input, dropped, false));
  // An unknown size may turn out to be 1.
  if (!input || (!dropped.given && std::ranges::count(*input, kUnknownSize) > 0)) {
    return absl::OkStatus();
  }
  return SetShape(node, SqueezeShape(*input, dropped.values));
}

absl::Status UnsqueezeRule(const OpCall& call, NodeState& node) {
  const std::optional<Shape> input = InputShape(node, 0);
  const KnownList added = call.List("axes");
  if (!input || !added.length) return absl::OkStatus();
  if (!added.values) return SetShape(node, Shape(input->size() + *added.length, kUnknownSize));
  return SetShape(node, UnsqueezeShape(*input, *added.values));
}

absl::Status TransposeRule(const OpCall& call, NodeState& node) {
  const std::optional<Shape> input = InputShape(node, 0);
  const std::optional<Integers> perm = call.Find<Integers>("perm");
  if (!input && !perm) return absl::OkStatus();
  const Shape sizes = input ? *input : Shape(perm->size(), kUnknownSize);
  ASSIGN_OR_RETURN(node.shape, TransposeOrder(std::ssize(sizes), perm));
  for (int64_t& axis : *node.shape) axis = sizes[axis];
  return absl::OkStatus();
}

absl::Status ExpandRule(const OpCall& call, NodeState& node) {
  const std::optional<Shape> input = InputShape(node, 0);
  const KnownList wanted = call.List("shape");
  RETURN_IF_ERROR(CheckSizes(wanted));
  if (!input || !wanted.sizes) return absl::OkStatus();
  return SetShape(node, BroadcastShapes(*input, *wanted.sizes));
}

absl::Status ConcatRule(const OpCall& call, NodeState& node) {
  std::vector<Shape> shapes = KnownInputShapes(node);
  if (shapes.empty()) return absl::OkStatus();
  if (shapes.size() < node.inputs.size()) shapes.emplace_back(shapes[0].size(), kUnknownSize);
  return SetShape(node, ConcatShape(shapes, call.Integer("axis")));
}

absl::Status SplitRule(const OpCall& call, NodeState& node) {
  const KnownList split = call.List("split");
  const std::optional<int64_t> count = call.Find<int64_t>("num_outputs");
  if (split.given && !split.length) {
    return InvalidArgument("SHAPE_MISMATCH",
                           "the length of split must be known, since it is the number of outputs");
  }
  const std::optional<Shape> whole = InputShape(node, 0);
  int64_t axis = 0;
  if (whole) {
    ASSIGN_OR_RETURN(axis, ResolveAxis(call.Integer("axis"), std::ssize(*whole)));
  }
  Integers sizes;
  if (split.IsDecided() || count) {
    ASSIGN_OR_RETURN(sizes, SplitSizes(whole ? (*whole)[axis] : kUnknownSize, split.sizes, count));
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

absl::Status SliceRule(const OpCall& call, NodeState& node) {
  return SetShape(node, SlicedShape(InputShape(node, 0), call));
}

absl::Status GatherRule(const OpCall& call, NodeState& node) {
  const std::optional<Shape> data = InputShape(node, 0);
  const std::optional<Shape> picks = InputShape(node, 1);
  if (!data) return absl::OkStatus();
  ASSIGN_OR_RETURN(Shape shape, GatherShape(*data, picks.value_or(Shape()), call.Integer("axis")));
  if (picks) node.shape = std::move(shape);
  return absl::OkStatus();
}

absl::Status PadRule(const OpCall& call, NodeState& node) {
  RETURN_IF_ERROR(CheckScalar("constant_value", InputShape(node, 2)));
  return SetShape(node, PaddedShape(InputShape(node, 0), call.List("pads"), call.List("axes")));
}

}  // namespace gpuyard::internal::rules
