// Makes nodes in the current scope, and points their mistakes at the caller's line.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>

#include "client/cpp/access.h"
#include "client/cpp/node_state.h"
#include "client/cpp/op_call.h"
#include "client/cpp/terminal_text.h"
#include "common/device_hint.h"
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

thread_local std::shared_ptr<const Scope> current_scope;

std::shared_ptr<Scope> CopyCurrentScope() {
  return current_scope ? std::make_shared<Scope>(*current_scope) : std::make_shared<Scope>();
}

absl::Status CheckNameAndScope(const NodeState& node) {
  if (!internal::IsPrintable(node.name)) {
    return InvalidArgument("INVALID_GRAPH", "a name must be UTF-8, without control characters");
  }
  return current_scope ? current_scope->status : absl::OkStatus();
}

absl::Status Blame(const NodeState& node, const absl::Status& mistake) {
  return internal::AtLocation(
      node.name.empty() ? WithContext(mistake, node.op)
                        : WithContext(mistake, absl::StrCat(node.op, " ", Quote(node.name)),
                                      {{"node", node.name}}),
      internal::LocationText(node.where));
}

// The first mistake that was made before this node, and so already names its line.
absl::Status EarlierMistake(const NodeState& node,
                            const std::vector<internal::Argument>& arguments) {
  for (const internal::Argument& argument : arguments) {
    if (const Node* input = argument.node()) RETURN_IF_ERROR(input->status());
  }
  for (const NodePtr& other : node.colocate_with) RETURN_IF_ERROR(other->status);
  return absl::OkStatus();
}

absl::Status Complete(NodeState& node, const internal::OpCall& call, internal::Inference infer) {
  RETURN_IF_ERROR(CheckNameAndScope(node));
  RETURN_IF_ERROR(internal::BindArguments(call, node));
  RETURN_IF_ERROR(infer(node));
  if (!node.shape) return absl::OkStatus();
  // Later rules rely on sizes that cannot overflow.
  TensorType least{node.dtype, *node.shape};
  std::ranges::replace(least.shape, kUnknownSize, 1);
  return ValidateType(least);
}

}  // namespace

Node internal::MakeNode(const OpCall& call, Inference infer) {
  auto node = std::make_shared<NodeState>();
  node->op = call.op;
  node->name = call.name;
  node->where = call.where;
  if (current_scope) {
    node->device = current_scope->device;
    node->colocate_with = current_scope->colocate_with;
  }
  node->status = EarlierMistake(*node, call.arguments);
  if (node->status.ok()) {
    if (const absl::Status mistake = Complete(*node, call, infer); !mistake.ok())
      node->status = Blame(*node, mistake);
  }
  return Access::Wrap<Node>(std::move(node));
}

const absl::Status& Node::status() const { return state_->status; }
DType Node::dtype() const { return state_->dtype; }
const std::optional<Shape>& Node::shape() const { return state_->shape; }

Node Node::output(size_t index, std::source_location where) const {
  if (!status().ok()) return *this;
  const NodePtr& op = state_->output_index == 0 ? state_ : state_->inputs[0];
  if (index == 0) return Access::Wrap<Node>(op);
  auto node = std::make_shared<NodeState>();
  node->op = op->op;
  node->name = op->name;
  node->where = where;
  node->inputs = {op};
  node->output_index = index;
  if (index <= op->later_outputs.size()) {
    node->dtype = op->later_outputs[index - 1].dtype;
    node->shape = op->later_outputs[index - 1].shape;
    node->holds_strings = op->later_outputs[index - 1].holds_strings;
  } else {
    node->status = Blame(
        *node,
        InvalidArgument("INVALID_GRAPH", absl::StrCat("it has no output ", index, "; its last is ",
                                                      op->later_outputs.size())));
  }
  return Access::Wrap<Node>(std::move(node));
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
