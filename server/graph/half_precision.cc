#include "server/graph/half_precision.h"

#include <absl/algorithm/container.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>

#include "common/status_macros.h"
#include "server/graph/products.h"

namespace gpuyard::server {
namespace {

// These leave an unrounded result.
constexpr std::string_view kArithmeticOps =
    "Add Sub Mul Div Pow Sum Mean Sqrt Reciprocal Exp Log Sin Cos Tan Tanh Erf Sigmoid Softplus "
    "Softsign LeakyRelu PRelu Elu Selu Gelu HardSigmoid HardSwish Mish Swish ReduceSum ReduceMean "
    "ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum GlobalAveragePool Asin Acos Atan "
    "Sinh Cosh Asinh Acosh Atanh Celu ReduceLogSumExp";

// These do so only if an input is unrounded. Each is exact or has float32 inside, so a rounded
// input needs no wider copy.
constexpr std::string_view kFollowingOps =
    "Neg Abs Relu ThresholdedRelu Min Max Clip Where ReduceMin ReduceMax GlobalMaxPool "
    "AveragePool Softmax LogSoftmax LayerNormalization BatchNormalization "
    "InstanceNormalization GroupNormalization LpNormalization";

// These only move elements, so they move each of the two forms.
constexpr std::string_view kMovingOps =
    "Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Slice Split Concat Gather Pad";

bool IsHalfValue(const NodeValue& value) {
  return value.rounded.present() && IsHalf(value.rounded.dtype());
}

bool IsUnrounded(const NodeValue& value) { return value.unrounded.present(); }

// A constant stays one, since ops look for some, such as the exponent 2.
Value WideForm(const NodeValue& value) {
  if (IsUnrounded(value)) return value.unrounded;
  if (!IsHalfValue(value)) return value.rounded;
  const Value x = value.rounded;
  const std::optional<Number> scalar = x.expression().Scalar();
  if (!scalar.has_value()) return Widen(x);
  return Reshape(Literal(x.store(), DType::kFloat32, *scalar), x.shape());
}

bool IsUnbiasedProduct(const NodeValue& value) {
  const Expression& it = value.rounded.expression();
  return it.As<Expression::Product>() != nullptr && it.inputs.size() == 2;
}

// The product or the convolution whose result this is, perhaps in another order. Null if none.
const Expression* ProducerOf(const NodeValue& value) {
  constexpr int kMaxViews = 8;
  Value x = value.rounded;
  for (int views = 0; views < kMaxViews; ++views, x = x.input(0)) {
    const Expression& it = x.expression();
    if (it.As<Expression::Product>() != nullptr || it.As<ConvKernel>() != nullptr) return &it;
    if (it.As<Expression::View>() == nullptr && it.As<Expression::Reshape>() == nullptr) break;
  }
  return nullptr;
}

// A product or a convolution takes its bias before it rounds.
bool AddsBias(std::span<const NodeValue> inputs) {
  return std::ranges::none_of(inputs, IsUnrounded) &&
         std::ranges::any_of(inputs, [](const NodeValue& input) {
           const Expression* producer = ProducerOf(input);
           return IsUnbiasedProduct(input) ||
                  (producer != nullptr && producer->As<ConvKernel>() != nullptr);
         });
}

// Such a normalization is folded into its convolution later.
bool NormalizesConvolution(const std::vector<Node>& nodes, Port port) {
  const Node& node = nodes[port.node];
  return node.op->name == "BatchNormalization" && nodes[node.inputs[0].node].op->name == "Conv";
}

// A residual sum is rounded, since a network stores it for the next layer. Scores and a mask may
// look like one, and their sum may not fit.
bool AddsResidual(std::span<const NodeValue> inputs) {
  const Expressions& store = inputs[0].rounded.store();
  const std::vector<Node>& nodes = store.graph().nodes;
  const int32_t reader = nodes[store.node()].sole_reader;
  // Inside an If or a Loop, the node is that one.
  const Node& sum = nodes[store.node()];
  const auto ends_layer = [&](size_t i) {
    return ProducerOf(inputs[i]) != nullptr ||
           (sum.op->name == "Add" && NormalizesConvolution(nodes, sum.inputs[i]));
  };
  return inputs[0].rounded.shape() == inputs[1].rounded.shape() &&
         (ends_layer(0) || ends_layer(1)) &&
         (reader == kNone || nodes[reader].op->name != "Softmax");
}

// A product takes a constant factor before it rounds too. Attention's scores may fit only after it.
Value ScaledProduct(const NodeValue& product, const NodeValue& factor, bool divides) {
  const Value x = product.rounded;
  const std::optional<Number> scalar = factor.rounded.expression().Scalar();
  if (!IsUnbiasedProduct(product) || !scalar.has_value() || factor.rounded.rank() > x.rank() ||
      x.store().graph().nodes[x.expression().node].sole_reader != x.store().node()) {
    return {};
  }
  const double alpha =
      x.expression().As<Expression::Product>()->alpha * (divides ? 1 / scalar->real : scalar->real);
  if (!std::isnormal(static_cast<float>(alpha))) return {};
  x.store().Absorb(x.id());
  return Product(x.input(0), x.input(1), alpha);
}

Value AsScaledProduct(std::string_view op, std::span<const NodeValue> inputs) {
  if (op != "Mul" && op != "Div") return {};
  const Value scaled = ScaledProduct(inputs[0], inputs[1], op == "Div");
  return scaled.present() || op == "Div" ? scaled : ScaledProduct(inputs[1], inputs[0], false);
}

// A cast that loses nothing passes the unrounded value on.
NodeValue CastKeepingFloat32(const NodeValue& input, Value result) {
  if (result.dtype() == input.rounded.dtype()) return input;
  const bool widens = IsFloating(result.dtype()) && !IsHalf(result.dtype());
  return {widens ? Cast(input.unrounded, result.dtype()) : result};
}

}  // namespace

absl::StatusOr<NodeValues> LowerKeepingFloat32(std::string_view op,
                                               std::span<const NodeValue> inputs, LowerOp lower) {
  const auto lower_from = [&](const auto& form) {
    std::vector<Value> values(inputs.size());
    std::ranges::transform(inputs, values.begin(), form);
    return lower(values);
  };
  const auto is_among = [&](std::string_view ops) {
    return absl::c_linear_search(absl::StrSplit(ops, ' '), op);
  };
  const bool follows = std::ranges::any_of(inputs, IsUnrounded);
  const size_t principal = op == "Where" ? 1 : 0;
  if (inputs.empty() || !IsHalfValue(inputs[principal])) return lower_from(&NodeValue::rounded);

  if (const Value scaled = AsScaledProduct(op, inputs); scaled.present()) {
    return NodeValues{NodeValue{scaled}};
  }
  if ((is_among(kArithmeticOps) && !(op == "Add" && (AddsBias(inputs) || AddsResidual(inputs)))) ||
      (follows && is_among(kFollowingOps))) {
    ASSIGN_OR_RETURN(NodeValues outputs, lower_from(WideForm));
    const Value wide = outputs[0].rounded;
    outputs[0] = {Cast(wide, inputs[principal].rounded.dtype()), wide};
    // These add up in float32 and round once, so the rounded form needs no kernel for the cast.
    if (!follows && is_among("ReduceSum ReduceMean GlobalAveragePool")) {
      ASSIGN_OR_RETURN(const NodeValues rounded, lower_from(&NodeValue::rounded));
      outputs[0].rounded = rounded[0].rounded;
    }
    return outputs;
  }
  ASSIGN_OR_RETURN(NodeValues outputs, lower_from(&NodeValue::rounded));
  if (follows && is_among(kMovingOps)) {
    ASSIGN_OR_RETURN(const NodeValues wide, lower_from(WideForm));
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].unrounded = wide[i].rounded;
  } else if (IsUnrounded(inputs[0]) && (op == "Cast" || op == "CastLike")) {
    outputs[0] = CastKeepingFloat32(inputs[0], outputs[0].rounded);
  }
  return outputs;
}

}  // namespace gpuyard::server
