// Makes nodes, and checks what can be known about them without a server.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <functional>
#include <iterator>

#include "client/cpp/access.h"
#include "client/cpp/node_state.h"
#include "client/cpp/terminal_text.h"
#include "common/device_hint.h"
#include "common/shape_rules.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace internal {

// What the open DeviceScopes and ColocateWiths of one thread add up to.
struct Scope {
  absl::Status status;
  std::string device;
  std::vector<NodePtr> colocate_with;
};

NodeState::~NodeState() {
  // Left to shared_ptr, a long chain would take a stack frame for each node. So nested
  // destructors hand their edges to the outermost one.
  thread_local std::vector<NodePtr>* orphans = nullptr;
  if (orphans != nullptr) {
    std::ranges::move(inputs, std::back_inserter(*orphans));
    std::ranges::move(colocate_with, std::back_inserter(*orphans));
    return;
  }
  orphans = &inputs;
  colocate_with.clear();
  while (!inputs.empty()) {
    const NodePtr next = std::move(inputs.back());
    inputs.pop_back();
  }
  orphans = nullptr;
}

std::string LocationText(const std::source_location& where) {
  return absl::StrCat(where.file_name(), ":", where.line());
}

absl::Status AtLocation(const absl::Status& status, const std::string& location) {
  return WithContext(status, location, {{"location", location}});
}

}  // namespace internal

namespace {

using internal::Access;
using internal::NodePtr;
using internal::NodeState;
using internal::Scope;
using ShapeRule = absl::StatusOr<Shape> (*)(const Shape&, const Shape&);

thread_local std::shared_ptr<const Scope> current_scope;

std::shared_ptr<Scope> CopyCurrentScope() {
  return current_scope ? std::make_shared<Scope>(*current_scope) : std::make_shared<Scope>();
}

absl::Status FirstError(const std::vector<NodePtr>& nodes) {
  for (const NodePtr& node : nodes) RETURN_IF_ERROR(node->status);
  return absl::OkStatus();
}

absl::Status CheckNameAndScope(const NodeState& node) {
  if (!internal::IsPrintable(node.name)) {
    return InvalidArgument("INVALID_GRAPH", "a name must be UTF-8, without control characters");
  }
  return current_scope ? current_scope->status : absl::OkStatus();
}

// `complete` fills in what depends on the op. It runs only if all before it is sound.
template <typename Complete>
Node MakeNode(std::string_view op, const std::vector<Node>& inputs, std::string name,
              const std::source_location& where, const Complete& complete) {
  auto node = std::make_shared<NodeState>();
  node->op = op;
  node->name = std::move(name);
  node->where = where;
  for (const Node& input : inputs) node->inputs.push_back(Access::State(input));
  if (current_scope) {
    node->device = current_scope->device;
    node->colocate_with = current_scope->colocate_with;
  }
  node->status = FirstError(node->inputs);
  node->status.Update(FirstError(node->colocate_with));
  if (!node->status.ok()) return Access::Wrap<Node>(std::move(node));

  absl::Status mistake = CheckNameAndScope(*node);
  if (mistake.ok()) mistake = complete(*node);
  if (!mistake.ok()) {
    mistake = node->name.empty() ? WithContext(mistake, op)
                                 : WithContext(mistake, absl::StrCat(op, " ", Quote(node->name)),
                                               {{"node", node->name}});
    node->status = internal::AtLocation(mistake, internal::LocationText(where));
  }
  return Access::Wrap<Node>(std::move(node));
}

// An op whose operands have one dtype, and whose shape is `rule` applied from left to right.
Node Combine(std::string_view op, const std::vector<Node>& operands, ShapeRule rule,
             std::string name, const std::source_location& where) {
  return MakeNode(op, operands, std::move(name), where, [&](NodeState& node) -> absl::Status {
    if (operands.empty()) return InvalidArgument("INVALID_GRAPH", "give at least one operand");
    node.dtype = operands[0].dtype();
    node.shape = operands[0].shape();
    for (const Node& operand : std::span(operands).subspan(1)) {
      if (operand.dtype() != node.dtype) {
        return InvalidArgument(
            "DTYPE_MISMATCH",
            absl::StrCat("operands must have one dtype, but are ", DTypeName(node.dtype), " and ",
                         DTypeName(operand.dtype())));
      }
      if (node.shape && operand.shape()) {
        ASSIGN_OR_RETURN(node.shape, rule(*node.shape, *operand.shape()));
      } else {
        node.shape.reset();
      }
    }
    return absl::OkStatus();
  });
}

Node ToNode(const Operand& operand, const Operand& other) {
  if (const Node* node = std::get_if<Node>(&operand.value)) return *node;
  return MakeNode("Constant", {}, "", operand.where, [&](NodeState& node) {
    if (const Node* typed = std::get_if<Node>(&other.value)) node.dtype = typed->dtype();
    node.shape = Shape();
    node.attributes = {{"dtype", DTypeName(node.dtype)},
                       {"value", std::get<double>(operand.value)}};
    return absl::OkStatus();
  });
}

Node Arithmetic(std::string_view op, const Operand& a, const Operand& b, std::string name) {
  return Combine(op, {ToNode(a, b), ToNode(b, a)}, BroadcastShapes, std::move(name), a.where);
}

using IntegerLists = std::vector<std::pair<std::string_view, std::optional<Integers>>>;

// An op that keeps its operand's dtype. `rule` gives its shape, if the operand's rank is known.
Node Rearrange(std::string_view op, const Node& x, const IntegerLists& attributes,
               const std::function<absl::StatusOr<std::optional<Shape>>(const Shape&)>& rule,
               std::string name, const std::source_location& where) {
  return MakeNode(op, {x}, std::move(name), where, [&](NodeState& node) -> absl::Status {
    node.dtype = x.dtype();
    for (const auto& [key, list] : attributes) {
      if (list) node.attributes.emplace_back(key, *list);
    }
    if (x.shape()) {
      ASSIGN_OR_RETURN(node.shape, rule(*x.shape()));
    }
    return absl::OkStatus();
  });
}

}  // namespace

const absl::Status& Node::status() const { return state_->status; }
DType Node::dtype() const { return state_->dtype; }
const std::optional<Shape>& Node::shape() const { return state_->shape; }

Node Input(std::string name, DType dtype, std::optional<Shape> shape, std::source_location where) {
  return MakeNode("Input", {}, std::move(name), where, [&](NodeState& node) {
    if (node.name.empty()) return InvalidArgument("INVALID_GRAPH", "give it a name to feed it by");
    node.dtype = dtype;
    node.attributes = {{"dtype", DTypeName(dtype)}};
    if (!shape) return absl::OkStatus();
    node.shape = shape;
    node.attributes.emplace_back("shape", *shape);
    std::ranges::replace(*shape, kUnknownSize, 1);
    return ValidateType({dtype, *shape});
  });
}

Node Constant(const Tensor& value, std::string name, std::source_location where) {
  return MakeNode("Constant", {}, std::move(name), where, [&](NodeState& node) -> absl::Status {
    node.dtype = value.dtype();
    node.shape = value.shape();
    ASSIGN_OR_RETURN(node.value, Tensor::Allocate(value.type()));
    std::ranges::copy(value.bytes(), node.value->mutable_bytes().begin());
    return absl::OkStatus();
  });
}

Node RandomUniform(Shape shape, const RandomUniformOptions& options, std::string name,
                   std::source_location where) {
  return MakeNode("RandomUniform", {}, std::move(name), where, [&](NodeState& node) {
    node.dtype = options.dtype;
    node.attributes = {{"dtype", DTypeName(options.dtype)},
                       {"shape", shape},
                       {"low", options.low},
                       {"high", options.high}};
    if (options.seed) node.attributes.emplace_back("seed", *options.seed);
    node.shape = std::move(shape);
    return ValidateType({node.dtype, *node.shape});
  });
}

Node Identity(const Node& x, std::string name, std::source_location where) {
  return Combine("Identity", {x}, BroadcastShapes, std::move(name), where);
}

Node MatMul(const Node& a, const Node& b, std::string name, std::source_location where) {
  return Combine("MatMul", {a, b}, MatMulShape, std::move(name), where);
}

Node Add(const Operand& a, const Operand& b, std::string name) {
  return Arithmetic("Add", a, b, std::move(name));
}

Node Sub(const Operand& a, const Operand& b, std::string name) {
  return Arithmetic("Sub", a, b, std::move(name));
}

Node Mul(const Operand& a, const Operand& b, std::string name) {
  return Arithmetic("Mul", a, b, std::move(name));
}

Node Div(const Operand& a, const Operand& b, std::string name) {
  return Arithmetic("Div", a, b, std::move(name));
}

Node Neg(const Operand& x, std::string name) {
  return Combine("Neg", {ToNode(x, x)}, BroadcastShapes, std::move(name), x.where);
}

Node Sum(const std::vector<Node>& terms, std::string name, std::source_location where) {
  return Combine("Sum", terms, BroadcastShapes, std::move(name), where);
}

Node AddN(const std::vector<Node>& terms, std::string name, std::source_location where) {
  return Sum(terms, std::move(name), where);
}

Node Reshape(const Node& x, Shape shape, std::string name, std::source_location where) {
  const auto rule = [&](const Shape& input) { return ReshapeShape(input, shape, false); };
  return Rearrange("Reshape", x, {{"shape", shape}}, rule, std::move(name), where);
}

Node Squeeze(const Node& x, std::optional<Integers> axes, std::string name,
             std::source_location where) {
  const auto rule = [&](const Shape& input) -> absl::StatusOr<std::optional<Shape>> {
    // An unknown size may turn out to be 1.
    if (!axes && std::ranges::count(input, kUnknownSize) > 0) return std::nullopt;
    return SqueezeShape(input, axes);
  };
  return Rearrange("Squeeze", x, {{"axes", axes}}, rule, std::move(name), where);
}

Node Unsqueeze(const Node& x, Integers axes, std::string name, std::source_location where) {
  const auto rule = [&](const Shape& input) { return UnsqueezeShape(input, axes); };
  return Rearrange("Unsqueeze", x, {{"axes", axes}}, rule, std::move(name), where);
}

Node Slice(const Node& x, const SliceOptions& options, std::string name,
           std::source_location where) {
  const auto& [starts, ends, axes, steps] = options;
  const SliceBounds bounds{starts, ends, axes, steps};
  const auto rule = [&](const Shape& input) -> absl::StatusOr<Shape> {
    RETURN_IF_ERROR(CheckSliceBounds(bounds));
    ASSIGN_OR_RETURN(const std::vector<Range> ranges, SliceRanges(input, bounds));
    Shape shape(ranges.size());
    std::ranges::transform(ranges, shape.begin(), &Range::count);
    return shape;
  };
  return Rearrange("Slice", x,
                   {{"starts", starts}, {"ends", ends}, {"axes", axes}, {"steps", steps}}, rule,
                   std::move(name), where);
}

DeviceScope::DeviceScope(std::string_view hint) : outer_(current_scope) {
  std::shared_ptr<Scope> scope = CopyCurrentScope();
  scope->status = ParseDeviceHint(hint).status();
  scope->device = hint;
  current_scope = std::move(scope);
}

DeviceScope::~DeviceScope() { current_scope = std::move(outer_); }

ColocateWith::ColocateWith(const Node& node) : outer_(current_scope) {
  std::shared_ptr<Scope> scope = CopyCurrentScope();
  scope->device.clear();
  scope->colocate_with.push_back(Access::State(node));
  current_scope = std::move(scope);
}

ColocateWith::~ColocateWith() { current_scope = std::move(outer_); }

}  // namespace gpuyard
