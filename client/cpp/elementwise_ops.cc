// The ops that work element by element.

#include "client/cpp/op_call.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "gpuyard/ops.h"

namespace gpuyard {
namespace {

using namespace internal;

absl::Status Broadcast(NodeState& node) {
  if (node.inputs.empty()) return InvalidArgument("INVALID_GRAPH", "give at least one operand");
  node.shape = node.inputs[0]->shape;
  for (const NodePtr& input : std::span(node.inputs).subspan(1)) {
    if (node.shape && input->shape) {
      ASSIGN_OR_RETURN(node.shape, BroadcastShapes(*node.shape, *input->shape));
    } else {
      node.shape.reset();
    }
  }
  return absl::OkStatus();
}

absl::Status BroadcastToBool(NodeState& node) {
  node.dtype = DType::kBool;
  return Broadcast(node);
}

Node Unary(std::string_view op, Takes takes, const Operand& x, std::string name,
           Attributes attributes = {}) {
  return MakeNode({op, takes, {x}, std::move(name), x.where, std::move(attributes)}, Broadcast);
}

Node Binary(std::string_view op, Takes takes, const Operand& a, const Operand& b,
            std::string name) {
  return MakeNode({op, takes, {a, b}, std::move(name), a.where}, Broadcast);
}

Node Comparison(std::string_view op, Takes takes, const Operand& a, const Operand& b,
                std::string name) {
  return MakeNode({op, takes, {a, b}, std::move(name), a.where}, BroadcastToBool);
}

Node Converted(OpCall call, DType to) {
  return MakeNode(std::move(call), [to](NodeState& node) {
    node.dtype = to;
    node.shape = node.inputs[0]->shape;
    return absl::OkStatus();
  });
}

}  // namespace

Node Add(const Operand& a, const Operand& b, std::string name) {
  return Binary("Add", Takes::kNumbers, a, b, std::move(name));
}

Node Sub(const Operand& a, const Operand& b, std::string name) {
  return Binary("Sub", Takes::kNumbers, a, b, std::move(name));
}

Node Mul(const Operand& a, const Operand& b, std::string name) {
  return Binary("Mul", Takes::kNumbers, a, b, std::move(name));
}

Node Div(const Operand& a, const Operand& b, std::string name) {
  return Binary("Div", Takes::kNumbers, a, b, std::move(name));
}

Node Mod(const Operand& a, const Operand& b, ModOptions options, std::string name) {
  return MakeNode(
      {"Mod", Takes::kNumbers, {a, b}, std::move(name), a.where, {{"fmod", Switch(options.fmod)}}},
      Broadcast);
}

Node Pow(const Operand& base, const Operand& exponent, std::string name) {
  const bool both_typed =
      std::holds_alternative<Node>(base.value) && std::holds_alternative<Node>(exponent.value);
  const Argument power =
      both_typed ? Argument("the exponent", exponent, Takes::kNumbers) : Argument(exponent);
  return MakeNode({"Pow", Takes::kNumbers, {base, power}, std::move(name), base.where}, Broadcast);
}

Node Neg(const Operand& x, std::string name) {
  return Unary("Neg", Takes::kNumbers, x, std::move(name));
}

Node Abs(const Operand& x, std::string name) {
  return Unary("Abs", Takes::kNumbers, x, std::move(name));
}

Node Sign(const Operand& x, std::string name) {
  return Unary("Sign", Takes::kNumbers, x, std::move(name));
}

Node Clip(const Operand& x, const std::optional<Operand>& min, const std::optional<Operand>& max,
          std::string name) {
  return MakeNode({"Clip", Takes::kNumbers, {x, min, max}, std::move(name), x.where},
                  [](NodeState& node) {
                    node.shape = InputShape(node, 0);
                    RETURN_IF_ERROR(CheckScalar("min", InputShape(node, 1)));
                    return CheckScalar("max", InputShape(node, 2));
                  });
}

Node Sum(const Operands& operands, std::string name, std::source_location where) {
  return MakeNode({"Sum", Takes::kNumbers, ArgumentsOf(operands), std::move(name), where},
                  Broadcast);
}

Node Min(const Operands& operands, std::string name, std::source_location where) {
  return MakeNode({"Min", Takes::kNumbers, ArgumentsOf(operands), std::move(name), where},
                  Broadcast);
}

Node Max(const Operands& operands, std::string name, std::source_location where) {
  return MakeNode({"Max", Takes::kNumbers, ArgumentsOf(operands), std::move(name), where},
                  Broadcast);
}

Node Mean(const Operands& operands, std::string name, std::source_location where) {
  return MakeNode({"Mean", Takes::kFloats, ArgumentsOf(operands), std::move(name), where},
                  Broadcast);
}

Node AddN(const Operands& operands, std::string name, std::source_location where) {
  return Sum(operands, std::move(name), where);
}

Node Sqrt(const Operand& x, std::string name) {
  return Unary("Sqrt", Takes::kFloats, x, std::move(name));
}

Node Reciprocal(const Operand& x, std::string name) {
  return Unary("Reciprocal", Takes::kFloats, x, std::move(name));
}

Node Exp(const Operand& x, std::string name) {
  return Unary("Exp", Takes::kFloats, x, std::move(name));
}

Node Log(const Operand& x, std::string name) {
  return Unary("Log", Takes::kFloats, x, std::move(name));
}

Node Sin(const Operand& x, std::string name) {
  return Unary("Sin", Takes::kFloats, x, std::move(name));
}

Node Cos(const Operand& x, std::string name) {
  return Unary("Cos", Takes::kFloats, x, std::move(name));
}

Node Tanh(const Operand& x, std::string name) {
  return Unary("Tanh", Takes::kFloats, x, std::move(name));
}

Node Erf(const Operand& x, std::string name) {
  return Unary("Erf", Takes::kFloats, x, std::move(name));
}

Node Floor(const Operand& x, std::string name) {
  return Unary("Floor", Takes::kFloats, x, std::move(name));
}

Node Ceil(const Operand& x, std::string name) {
  return Unary("Ceil", Takes::kFloats, x, std::move(name));
}

Node Round(const Operand& x, std::string name) {
  return Unary("Round", Takes::kFloats, x, std::move(name));
}

Node Sigmoid(const Operand& x, std::string name) {
  return Unary("Sigmoid", Takes::kFloats, x, std::move(name));
}

Node Softplus(const Operand& x, std::string name) {
  return Unary("Softplus", Takes::kFloats, x, std::move(name));
}

Node Relu(const Operand& x, std::string name) {
  return Unary("Relu", Takes::kNumbers, x, std::move(name));
}

Node LeakyRelu(const Operand& x, double alpha, std::string name) {
  return Unary("LeakyRelu", Takes::kFloats, x, std::move(name), {{"alpha", alpha}});
}

Node Elu(const Operand& x, double alpha, std::string name) {
  return Unary("Elu", Takes::kFloats, x, std::move(name), {{"alpha", alpha}});
}

Node Gelu(const Operand& x, const GeluOptions& options, std::string name) {
  return MakeNode({"Gelu", Takes::kFloats, {x}, std::move(name), x.where}, [&](NodeState& node) {
    RETURN_IF_ERROR(SetChoice(node, "approximate", options.approximate, {"none", "tanh"}));
    return Broadcast(node);
  });
}

Node Equal(const Operand& a, const Operand& b, std::string name) {
  return Comparison("Equal", Takes::kAny, a, b, std::move(name));
}

Node Less(const Operand& a, const Operand& b, std::string name) {
  return Comparison("Less", Takes::kNumbers, a, b, std::move(name));
}

Node LessOrEqual(const Operand& a, const Operand& b, std::string name) {
  return Comparison("LessOrEqual", Takes::kNumbers, a, b, std::move(name));
}

Node Greater(const Operand& a, const Operand& b, std::string name) {
  return Comparison("Greater", Takes::kNumbers, a, b, std::move(name));
}

Node GreaterOrEqual(const Operand& a, const Operand& b, std::string name) {
  return Comparison("GreaterOrEqual", Takes::kNumbers, a, b, std::move(name));
}

Node And(const Operand& a, const Operand& b, std::string name) {
  return Binary("And", Takes::kBool, a, b, std::move(name));
}

Node Or(const Operand& a, const Operand& b, std::string name) {
  return Binary("Or", Takes::kBool, a, b, std::move(name));
}

Node Xor(const Operand& a, const Operand& b, std::string name) {
  return Binary("Xor", Takes::kBool, a, b, std::move(name));
}

Node Not(const Operand& x, std::string name) {
  return Unary("Not", Takes::kBool, x, std::move(name));
}

Node IsNaN(const Operand& x, std::string name) {
  return MakeNode({"IsNaN", Takes::kFloats, {x}, std::move(name), x.where}, BroadcastToBool);
}

Node IsInf(const Operand& x, IsInfOptions options, std::string name) {
  Attributes signs = {{"detect_negative", Switch(options.detect_negative)},
                      {"detect_positive", Switch(options.detect_positive)}};
  return MakeNode({"IsInf", Takes::kFloats, {x}, std::move(name), x.where, std::move(signs)},
                  BroadcastToBool);
}

Node Where(const Operand& condition, const Operand& x, const Operand& y, std::string name) {
  const Argument test("the condition", condition, Takes::kBool);
  return MakeNode({"Where", Takes::kAny, {test, x, y}, std::move(name), condition.where},
                  Broadcast);
}

Node Identity(const Operand& x, std::string name) {
  return Unary("Identity", Takes::kAny, x, std::move(name));
}

Node Cast(const Operand& x, DType to, std::string name) {
  return Converted(
      {"Cast", Takes::kAny, {x}, std::move(name), x.where, {{"to", DTypeAttribute(to)}}}, to);
}

Node CastLike(const Operand& x, const Node& like, std::string name) {
  const Argument model("like", like, Takes::kAny);
  return Converted({"CastLike", Takes::kAny, {x, model}, std::move(name), x.where}, like.dtype());
}

}  // namespace gpuyard
