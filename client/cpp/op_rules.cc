#include "client/cpp/op_rules.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "common/einsum.h"
#include "common/status_macros.h"
#include "common/window_rules.h"
#include "gpuyard/errors.h"
#include "gpuyard/ops.h"

namespace gpuyard::internal {
namespace {

DType OutputDType(const OpCall& call, const NodeState& node, std::string_view sources, DType own) {
  for (const std::string_view source : absl::StrSplit(sources, '|', absl::SkipEmpty())) {
    if (size_t place = 0; source[0] == '#' && absl::SimpleAtoi(source.substr(1), &place)) {
      if (place < node.inputs.size() && node.inputs[place]) return node.inputs[place]->dtype;
      continue;
    }
    const absl::StatusOr<DType> dtype =
        ParseDType(call.Find<std::string>(source).value_or(std::string(source)));
    if (dtype.ok()) return *dtype;
  }
  return own;
}

void SetEveryShape(NodeState& node, const std::optional<Shape>& shape) {
  node.shape = shape;
  for (OutputType& output : node.later_outputs) output.shape = shape;
}

// The node's input `index` must broadcast to the node's shape.
absl::Status CheckBroadcastsToResult(std::string_view role, const NodeState& node, size_t index) {
  const std::optional<Shape> operand = InputShape(node, index);
  return operand && node.shape ? CheckBroadcastsTo(role, *operand, *node.shape) : absl::OkStatus();
}

// The node's input `index` must have one element for each of the node's channels.
absl::Status CheckPerChannel(std::string_view role, const NodeState& node, size_t index) {
  const int64_t channels = !node.shape              ? kUnknownSize
                           : node.shape->size() > 1 ? (*node.shape)[1]
                                                    : 1;
  const Shape operand = InputShape(node, index).value_or(Shape{channels});
  if (operand.size() == 1 &&
      (operand[0] == channels || std::min(operand[0], channels) == kUnknownSize))
    return absl::OkStatus();
  return InvalidArgument(
      "SHAPE_MISMATCH",
      absl::StrCat(role, " must have shape ", ShapeText({channels}), ", not ", ShapeText(operand)));
}

WindowSettings WindowOf(const OpCall& call) {
  return {.auto_pad = *call.Find<std::string>("auto_pad"),
          .kernel_shape = call.Find<Integers>("kernel_shape"),
          .strides = call.Find<Integers>("strides"),
          .dilations = call.Find<Integers>("dilations"),
          .pads = call.Find<Integers>("pads"),
          .ceil_mode = call.Flag("ceil_mode")};
}

}  // namespace

Node Apply(const OpCall& call, Rule* rule, std::initializer_list<std::string_view> dtypes) {
  return MakeNode(call, [&](NodeState& node) -> absl::Status {
    const bool shares = std::ranges::any_of(
        call.arguments, [](const Argument& it) { return it.operand && !it.own_dtype; });
    const DType own =
        shares || node.inputs.empty() || !node.inputs[0] ? node.dtype : node.inputs[0]->dtype;
    node.dtype = OutputDType(call, node, *dtypes.begin(), own);
    for (const std::string_view sources : std::span(dtypes).subspan(1)) {
      node.later_outputs.push_back({OutputDType(call, node, sources, own), std::nullopt});
    }
    if (!shares && call.Find<std::string>("dtype")) {
      RETURN_IF_ERROR(CheckDType("its dtype", node.dtype, call.takes));
    }
    return rule(call, node);
  });
}

Node ApplyReduction(OpCall call, std::optional<DType> dtype) {
  const Operand x = *call.arguments[0].operand;
  const Node* node = call.arguments[0].node();
  // ONNX's ops work in their operand's dtype, where a sum of bytes wraps and a mean is rounded.
  if (!dtype && node != nullptr && !CheckDType("", node->dtype(), Takes::kFloats).ok()) {
    const bool grows = call.op == "ReduceSum" || call.op == "ReduceProd";
    if (grows && node->dtype() != DType::kUInt64) dtype = DType::kInt64;
    if (call.op == "ReduceMean") dtype = DType::kFloat64;
  }
  if (dtype && (node == nullptr || node->dtype() != *dtype)) {
    call.arguments[0].operand = Operand(Cast(x, *dtype), x.where);
  }
  // As in NumPy, an empty list reduces nothing.
  call.Set("noop_with_empty_axes",
           !std::holds_alternative<std::monostate>(call.arguments[1].list->value));
  return Apply(call, rules::ReduceRule, {""});
}

namespace rules {

absl::Status UnknownRule(const OpCall& /*call*/, NodeState& /*node*/) { return absl::OkStatus(); }

absl::Status SameRule(const OpCall& call, NodeState& node) {
  SetEveryShape(node, InputShape(node, 0));
  const std::optional<int64_t> axis = call.Find<int64_t>("axis");
  // Beside other inputs, the axis may count only for some of their shapes.
  if (!axis || !node.shape || call.arguments.size() > 1) return absl::OkStatus();
  return ResolveAxis(*axis, std::ssize(*node.shape)).status();
}

absl::Status BroadcastRule(const OpCall& /*call*/, NodeState& node) {
  Shape shape;
  bool known = true;
  for (const NodePtr& input : node.inputs) {
    if (input == nullptr) continue;
    known = known && input->shape;
    ASSIGN_OR_RETURN(shape, BroadcastShapes(shape, input->shape.value_or(Shape())));
  }
  if (known) SetEveryShape(node, shape);
  return absl::OkStatus();
}

absl::Status ClipRule(const OpCall& /*call*/, NodeState& node) {
  node.shape = InputShape(node, 0);
  RETURN_IF_ERROR(CheckScalar("min", InputShape(node, 1)));
  return CheckScalar("max", InputShape(node, 2));
}

absl::Status SizesRule(const OpCall& call, NodeState& node) {
  const KnownList sizes = call.List("shape");
  node.shape = sizes.sizes;
  return CheckSizes(sizes);
}

absl::Status MatrixRule(const OpCall& /*call*/, NodeState& node) {
  node.shape = InputShape(node, 0).value_or(Shape(2, kUnknownSize));
  if (node.shape->size() == 2) return absl::OkStatus();
  return WrongShape("it takes a matrix, not ", ShapeText(*node.shape));
}

absl::Status ShapeRule(const OpCall& call, NodeState& node) {
  if (const std::optional<Shape> input = InputShape(node, 0)) {
    const int64_t rank = std::ssize(*input);
    const auto place = [&](int64_t axis) {
      return input->begin() + std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
    };
    const auto first = place(call.Integer("start"));
    node.measured.emplace(first, std::max(first, place(call.Find<int64_t>("end").value_or(rank))));
  }
  node.shape = Shape{node.measured ? std::ssize(*node.measured) : kUnknownSize};
  return absl::OkStatus();
}

absl::Status ReduceRule(const OpCall& call, NodeState& node) {
  ASSIGN_OR_RETURN(node.shape,
                   ReducedShape(InputShape(node, 0), call.List("axes"), call.Flag("keepdims")));
  return absl::OkStatus();
}

absl::Status PositionRule(const OpCall& call, NodeState& node) {
  const std::optional<Shape> input = InputShape(node, 0);
  if (!input) return absl::OkStatus();
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), std::ssize(*input)));
  if ((*input)[axis] == 0) return WrongShape("axis ", axis, " of ", ShapeText(*input), " is empty");
  ASSIGN_OR_RETURN(node.shape, ReduceShape(*input, {axis}, call.Flag("keepdims")));
  return absl::OkStatus();
}

absl::Status LayerNormalizationRule(const OpCall& call, NodeState& node) {
  std::optional<Shape> statistics = InputShape(node, 0);
  if (statistics) {
    ASSIGN_OR_RETURN(const int64_t first,
                     ResolveAxis(call.Integer("axis"), std::ssize(*statistics)));
    std::fill(statistics->begin() + first, statistics->end(), 1);
  }
  SetEveryShape(node, statistics);
  node.shape = InputShape(node, 0);
  RETURN_IF_ERROR(CheckBroadcastsToResult("scale", node, 1));
  return CheckBroadcastsToResult("bias", node, 2);
}

absl::Status BatchNormalizationRule(const OpCall& call, NodeState& node) {
  node.shape = InputShape(node, 0);
  for (size_t i = 1; i < call.arguments.size(); ++i) {
    RETURN_IF_ERROR(CheckPerChannel(call.arguments[i].role, node, i));
  }
  return absl::OkStatus();
}

absl::Status MatMulRule(const OpCall& /*call*/, NodeState& node) {
  const std::optional<Shape> left = InputShape(node, 0);
  const std::optional<Shape> right = InputShape(node, 1);
  if (!left || !right) return absl::OkStatus();
  ASSIGN_OR_RETURN(node.shape, MatMulShape(*left, *right));
  return absl::OkStatus();
}

absl::Status GemmRule(const OpCall& call, NodeState& node) {
  const Shape any(2, kUnknownSize);
  ASSIGN_OR_RETURN(node.shape,
                   GemmShape(InputShape(node, 0).value_or(any), InputShape(node, 1).value_or(any),
                             call.Flag("transA"), call.Flag("transB")));
  return CheckBroadcastsToResult("c", node, 2);
}

absl::Status EinsumRule(const OpCall& call, NodeState& node) {
  if (node.inputs.size() > 2)
    return InvalidArgument("INVALID_GRAPH", "it takes one or two operands");
  const std::vector<Shape> shapes = KnownInputShapes(node);
  if (shapes.size() < node.inputs.size()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Equation parsed, ParseEinsum(*call.Find<std::string>("equation"), shapes));
  node.shape = parsed.ResultShape();
  return absl::OkStatus();
}

absl::Status ConvRule(const OpCall& call, NodeState& node) {
  const std::optional<Shape> input = InputShape(node, 0);
  const std::optional<Shape> weights = InputShape(node, 1);
  if (input || weights) {
    const Shape any((input ? input : weights)->size(), kUnknownSize);
    ASSIGN_OR_RETURN(const Sweep sweep, ConvSweep(input.value_or(any), weights.value_or(any),
                                                  call.Integer("group"), WindowOf(call)));
    node.shape = sweep.result;
  }
  return CheckPerChannel("bias", node, 2);
}

absl::Status PoolRule(const OpCall& call, NodeState& node) {
  const WindowSettings window = WindowOf(call);
  const Shape any(window.kernel_shape.value_or(Integers()).size() + 2, kUnknownSize);
  ASSIGN_OR_RETURN(const Sweep sweep, PoolSweep(InputShape(node, 0).value_or(any), window));
  SetEveryShape(node, sweep.result);
  return absl::OkStatus();
}

absl::Status GlobalPoolRule(const OpCall& /*call*/, NodeState& node) {
  node.shape = InputShape(node, 0);
  if (!node.shape) return absl::OkStatus();
  if (node.shape->size() < 3) {
    return WrongShape("it takes a batch, channels and more dimensions, not ",
                      ShapeText(*node.shape));
  }
  std::fill(node.shape->begin() + 2, node.shape->end(), 1);
  return absl::OkStatus();
}

}  // namespace rules
}  // namespace gpuyard::internal
