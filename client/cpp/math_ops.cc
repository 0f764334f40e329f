// Reductions, normalizations, products and windows.

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "client/cpp/messages.h"
#include "client/cpp/op_call.h"
#include "common/einsum.h"
#include "common/status_macros.h"
#include "common/window_rules.h"
#include "gpuyard/errors.h"
#include "gpuyard/ops.h"

namespace gpuyard {
namespace {

using namespace internal;

// ONNX's ops work in their operand's dtype, where a sum of bytes wraps and a mean is rounded. So
// integers and bools are first cast to `wide`, unless the caller has chosen a dtype.
ReduceOptions WidenIntegers(const Operand& x, DType wide, ReduceOptions options) {
  const Node* node = std::get_if<Node>(&x.value);
  if (!options.dtype && node != nullptr && !CheckDType("", node->dtype(), Takes::kFloats).ok()) {
    options.dtype = wide;
  }
  return options;
}

Node Reduction(std::string_view op, Takes takes, const Operand& x, const IntegerList& axes,
               ReduceOptions options, std::string name) {
  const Node* given = std::get_if<Node>(&x.value);
  const bool casts = options.dtype && (given == nullptr || given->dtype() != *options.dtype);
  const Operand operand = casts ? Operand(Cast(x, *options.dtype), x.where) : x;
  return MakeNode({op, takes, {operand, {"axes", axes}}, std::move(name), x.where},
                  [&](NodeState& node) -> absl::Status {
                    const KnownList known(axes);
                    // As in NumPy, an empty list reduces nothing.
                    node.attributes.emplace_back("noop_with_empty_axes", Switch(known.given));
                    node.attributes.emplace_back("keepdims", Switch(options.keep_dims));
                    ASSIGN_OR_RETURN(node.shape,
                                     ReducedShape(InputShape(node, 0), known, options.keep_dims));
                    return absl::OkStatus();
                  });
}

Node ArgReduction(std::string_view op, const Operand& x, int64_t axis, ArgReduceOptions options,
                  std::string name) {
  Attributes attributes = {{"axis", axis},
                           {"keepdims", Switch(options.keep_dims)},
                           {"select_last_index", Switch(options.select_last_index)}};
  return MakeNode({op, Takes::kNumbers, {x}, std::move(name), x.where, std::move(attributes)},
                  [&](NodeState& node) -> absl::Status {
                    node.dtype = DType::kInt64;
                    ASSIGN_OR_RETURN(
                        node.shape,
                        ReducedShape(InputShape(node, 0), KnownList({axis}), options.keep_dims));
                    return absl::OkStatus();
                  });
}

Node AlongAxis(std::string_view op, const Operand& x, int64_t axis, std::string name) {
  return MakeNode({op, Takes::kFloats, {x}, std::move(name), x.where, {{"axis", axis}}},
                  [axis](NodeState& node) {
                    node.shape = InputShape(node, 0);
                    return node.shape ? ResolveAxis(axis, std::ssize(*node.shape)).status()
                                      : absl::OkStatus();
                  });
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

// Writes the attributes that ConvOptions and PoolOptions share.
template <typename Options>
WindowSettings SetWindow(NodeState& node, const Options& options) {
  const auto set = [&](std::string_view attribute,
                       const Integers& list) -> std::optional<Integers> {
    if (list.empty()) return std::nullopt;
    node.attributes.emplace_back(attribute, list);
    return list;
  };
  node.attributes.emplace_back("auto_pad", options.auto_pad);
  return {.auto_pad = options.auto_pad,
          .kernel_shape = {},
          .strides = set("strides", options.strides),
          .dilations = set("dilations", options.dilations),
          .pads = set("pads", options.pads)};
}

absl::Status InferPool(NodeState& node, const PoolOptions& options) {
  WindowSettings settings = SetWindow(node, options);
  settings.kernel_shape = options.kernel_shape;
  settings.ceil_mode = options.ceil_mode;
  node.attributes.emplace_back("kernel_shape", options.kernel_shape);
  node.attributes.emplace_back("ceil_mode", Switch(options.ceil_mode));
  // The server refuses either of these on the pool that lacks it.
  if (options.count_include_pad) node.attributes.emplace_back("count_include_pad", Switch(true));
  if (options.storage_order != 0)
    node.attributes.emplace_back("storage_order", options.storage_order);
  const Shape input =
      InputShape(node, 0).value_or(Shape(options.kernel_shape.size() + 2, kUnknownSize));
  ASSIGN_OR_RETURN(const Sweep sweep, PoolSweep(input, settings));
  node.shape = sweep.result;
  return absl::OkStatus();
}

absl::Status InferGlobalPool(NodeState& node) {
  node.shape = InputShape(node, 0);
  if (!node.shape) return absl::OkStatus();
  if (node.shape->size() < 3) {
    return InvalidArgument("SHAPE_MISMATCH",
                           absl::StrCat("it takes a batch, channels and more dimensions, not ",
                                        ShapeText(*node.shape)));
  }
  std::fill(node.shape->begin() + 2, node.shape->end(), 1);
  return absl::OkStatus();
}

}  // namespace

Node ReduceSum(const Operand& x, const IntegerList& axes, ReduceOptions options, std::string name) {
  return Reduction("ReduceSum", Takes::kNumbers, x, axes, WidenIntegers(x, DType::kInt64, options),
                   std::move(name));
}

Node ReduceProd(const Operand& x, const IntegerList& axes, ReduceOptions options,
                std::string name) {
  return Reduction("ReduceProd", Takes::kNumbers, x, axes, WidenIntegers(x, DType::kInt64, options),
                   std::move(name));
}

Node ReduceMean(const Operand& x, const IntegerList& axes, ReduceOptions options,
                std::string name) {
  return Reduction("ReduceMean", Takes::kNumbers, x, axes,
                   WidenIntegers(x, DType::kFloat64, options), std::move(name));
}

Node ReduceMax(const Operand& x, const IntegerList& axes, ReduceOptions options, std::string name) {
  return Reduction("ReduceMax", Takes::kAny, x, axes, options, std::move(name));
}

Node ReduceMin(const Operand& x, const IntegerList& axes, ReduceOptions options, std::string name) {
  return Reduction("ReduceMin", Takes::kAny, x, axes, options, std::move(name));
}

Node ArgMax(const Operand& x, int64_t axis, ArgReduceOptions options, std::string name) {
  return ArgReduction("ArgMax", x, axis, options, std::move(name));
}

Node ArgMin(const Operand& x, int64_t axis, ArgReduceOptions options, std::string name) {
  return ArgReduction("ArgMin", x, axis, options, std::move(name));
}

Node Softmax(const Operand& x, int64_t axis, std::string name) {
  return AlongAxis("Softmax", x, axis, std::move(name));
}

Node LogSoftmax(const Operand& x, int64_t axis, std::string name) {
  return AlongAxis("LogSoftmax", x, axis, std::move(name));
}

Node LayerNormalization(const Operand& x, const Operand& scale, const std::optional<Operand>& bias,
                        const LayerNormalizationOptions& options, std::string name) {
  const auto infer = [&](NodeState& node) -> absl::Status {
    node.attributes = {{"axis", options.axis}, {"epsilon", options.epsilon}};
    node.shape = InputShape(node, 0);
    std::optional<Shape> statistics = node.shape;
    if (statistics) {
      ASSIGN_OR_RETURN(const int64_t first, ResolveAxis(options.axis, std::ssize(*statistics)));
      std::fill(statistics->begin() + first, statistics->end(), 1);
    }
    node.later_outputs.assign(2, {DType::kFloat32, statistics});
    RETURN_IF_ERROR(CheckBroadcastsToResult("scale", node, 1));
    return CheckBroadcastsToResult("bias", node, 2);
  };
  return MakeNode(
      {"LayerNormalization", Takes::kFloats, {x, scale, bias}, std::move(name), x.where}, infer);
}

Node BatchNormalization(const Operand& x, const Node& scale, const Node& bias, const Node& mean,
                        const Node& variance, double epsilon, std::string name) {
  const std::vector<Argument> arguments = {x,
                                           {"scale", scale, Takes::kFloats},
                                           {"bias", bias, Takes::kFloats},
                                           {"mean", mean, Takes::kFloats},
                                           {"variance", variance, Takes::kFloats}};
  const auto infer = [&](NodeState& node) {
    node.attributes = {{"epsilon", epsilon}};
    node.shape = InputShape(node, 0);
    if (node.shape == Shape())
      return InvalidArgument("SHAPE_MISMATCH", "it takes a batch, not a scalar");
    for (size_t i = 1; i < arguments.size(); ++i)
      RETURN_IF_ERROR(CheckPerChannel(arguments[i].role, node, i));
    return absl::OkStatus();
  };
  return MakeNode({"BatchNormalization", Takes::kFloats, arguments, std::move(name), x.where},
                  infer);
}

Node MatMul(const Operand& a, const Operand& b, std::string name) {
  const auto infer = [](NodeState& node) -> absl::Status {
    const std::optional<Shape> left = InputShape(node, 0);
    const std::optional<Shape> right = InputShape(node, 1);
    if (!left || !right) return absl::OkStatus();
    ASSIGN_OR_RETURN(node.shape, MatMulShape(*left, *right));
    return absl::OkStatus();
  };
  return MakeNode({"MatMul", Takes::kNumbers, {a, b}, std::move(name), a.where}, infer);
}

Node Gemm(const Operand& a, const Operand& b, const std::optional<Operand>& c,
          const GemmOptions& options, std::string name) {
  const auto infer = [&](NodeState& node) -> absl::Status {
    node.attributes = {{"alpha", options.alpha},
                       {"beta", options.beta},
                       {"transA", Switch(options.trans_a)},
                       {"transB", Switch(options.trans_b)}};
    const Shape any(2, kUnknownSize);
    ASSIGN_OR_RETURN(node.shape,
                     GemmShape(InputShape(node, 0).value_or(any), InputShape(node, 1).value_or(any),
                               options.trans_a, options.trans_b));
    return CheckBroadcastsToResult("c", node, 2);
  };
  return MakeNode({"Gemm", Takes::kNumbers, {a, b, c}, std::move(name), a.where}, infer);
}

Node Einsum(const std::string& equation, const Operands& operands, std::string name,
            std::source_location where) {
  const auto infer = [&](NodeState& node) -> absl::Status {
    if (node.inputs.empty() || node.inputs.size() > 2)
      return InvalidArgument("INVALID_GRAPH", "it takes one or two operands");
    RETURN_IF_ERROR(RequireUtf8(equation, "the equation"));
    node.attributes = {{"equation", equation}};
    const std::vector<Shape> shapes = KnownInputShapes(node);
    if (shapes.size() < node.inputs.size()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Equation parsed, ParseEinsum(equation, shapes));
    node.shape = parsed.ResultShape();
    return absl::OkStatus();
  };
  return MakeNode({"Einsum", Takes::kNumbers, ArgumentsOf(operands), std::move(name), where},
                  infer);
}

Node Conv(const Operand& x, const Node& weights, const std::optional<Operand>& bias,
          const ConvOptions& options, std::string name) {
  const auto infer = [&](NodeState& node) -> absl::Status {
    RETURN_IF_ERROR(RequireUtf8(options.auto_pad, "auto_pad"));
    const WindowSettings settings = SetWindow(node, options);
    node.attributes.emplace_back("group", options.group);
    const std::optional<Shape> input = InputShape(node, 0);
    if (input || weights.shape()) {
      const Shape any((input ? input : weights.shape())->size(), kUnknownSize);
      ASSIGN_OR_RETURN(
          const Sweep sweep,
          ConvSweep(input.value_or(any), weights.shape().value_or(any), options.group, settings));
      node.shape = sweep.result;
    }
    return CheckPerChannel("bias", node, 2);
  };
  return MakeNode({"Conv", Takes::kFloats, {x, weights, bias}, std::move(name), x.where}, infer);
}

Node MaxPool(const Operand& x, const PoolOptions& options, std::string name) {
  const auto infer = [&](NodeState& node) {
    RETURN_IF_ERROR(InferPool(node, options));
    node.later_outputs = {{DType::kInt64, node.shape}};
    return absl::OkStatus();
  };
  return MakeNode({"MaxPool", Takes::kFloatsAndBytes, {x}, std::move(name), x.where}, infer);
}

Node AveragePool(const Operand& x, const PoolOptions& options, std::string name) {
  const auto infer = [&](NodeState& node) { return InferPool(node, options); };
  return MakeNode({"AveragePool", Takes::kFloats, {x}, std::move(name), x.where}, infer);
}

Node GlobalMaxPool(const Operand& x, std::string name) {
  return MakeNode({"GlobalMaxPool", Takes::kFloats, {x}, std::move(name), x.where},
                  InferGlobalPool);
}

Node GlobalAveragePool(const Operand& x, std::string name) {
  return MakeNode({"GlobalAveragePool", Takes::kFloats, {x}, std::move(name), x.where},
                  InferGlobalPool);
}

}  // namespace gpuyard
