// Turns linked nodes into the Graph message.

#include <absl/strings/str_cat.h>

#include <cmath>
#include <unordered_set>

#include "client/cpp/access.h"
#include "client/cpp/graph_state.h"
#include "client/cpp/messages.h"
#include "client/cpp/model_state.h"
#include "client/cpp/node_state.h"
#include "client/cpp/small_input.h"
#include "client/cpp/terminal_text.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

using google::protobuf::Value;
using internal::Access;
using internal::GraphState;
using internal::NodeState;

constexpr size_t kLargeConstantBytes = 256 << 10;
// Once a graph holds this much, middling constants are fed too, so that it fits in a message.
constexpr size_t kGraphConstantBudget = 32 << 20;
constexpr size_t kMaxNameBytes = 1024;

void SetValue(Value* value, std::string_view text) { value->set_string_value(text); }
void SetValue(Value* value, bool truth) { value->set_bool_value(truth); }

void SetValue(Value* value, double number) {
  if (std::isfinite(number)) {
    value->set_number_value(number);
  } else {
    value->set_string_value(std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity");
  }
}

void SetValue(Value* value, int64_t number) {
  if (std::abs(static_cast<double>(number)) < 0x1p53) {
    value->set_number_value(static_cast<double>(number));
  } else {
    value->set_string_value(absl::StrCat(number));
  }
}

// The server reads -1 in an Input's shape as it does null.
template <typename Item>
void SetValue(Value* value, const std::vector<Item>& items) {
  google::protobuf::ListValue* list = value->mutable_list_value();
  for (const Item& item : items) SetValue(list->add_values(), item);
}

template <typename T>
void SetAttribute(v1::Node* node, std::string_view key, const T& value) {
  SetValue(&(*node->mutable_attributes()->mutable_fields())[std::string(key)], value);
}

bool CanNameNode(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes &&
         name.find(':') == std::string_view::npos && internal::IsPrintable(name);
}

class GraphWriter {
 public:
  explicit GraphWriter(GraphState* graph) : graph_(*graph) {}

  absl::Status Write(const std::vector<Graph::Output>& outputs) {
    std::unordered_set<std::string_view> output_names;
    for (const auto& [name, node] : outputs) {
      RETURN_IF_ERROR(node.status());
      if (!output_names.insert(name).second) {
        return InvalidArgument("INVALID_GRAPH",
                               absl::StrCat("two outputs are named ", Quote(name)));
      }
      Collect(Access::State(node).get());
    }
    // What no output reads is in the graph only to be colocated with.
    const size_t needed = order_.size();
    for (size_t i = 0; i < order_.size(); ++i) {
      for (const internal::NodePtr& other : order_[i]->colocate_with) Collect(other.get());
    }
    RETURN_IF_ERROR(NameNodes(outputs));
    for (size_t i = 0; i < order_.size(); ++i) WriteNode(*order_[i], i < needed);
    WriteOutputs(outputs);
    return absl::OkStatus();
  }

 private:
  // Lists `root` after its inputs. The stack is explicit, since graphs may be very deep.
  void Collect(const NodeState* root) {
    std::vector<std::pair<const NodeState*, size_t>> stack;
    const auto visit = [&](const NodeState* node) {
      if (node != nullptr && names_.emplace(&node->Op(), "").second)
        stack.emplace_back(&node->Op(), 0);
    };
    visit(root);
    while (!stack.empty()) {
      auto& [node, next_input] = stack.back();
      if (next_input < node->inputs.size()) {
        visit(node->inputs[next_input++].get());
      } else {
        order_.push_back(node);
        stack.pop_back();
      }
    }
  }

  // Inputs choose first, since they are fed by name. Any other name may gain a number.
  absl::Status NameNodes(const std::vector<Graph::Output>& outputs) {
    for (const NodeState* node : order_) {
      if (const size_t colon = node->name.rfind(':'); colon != std::string::npos) {
        stems_.insert(node->name.substr(0, colon));
      }
      if (node->op != "Input") continue;
      const std::string location = internal::LocationText(node->where);
      if (const auto [first, is_new] = graph_.locations.emplace(node->name, location); !is_new) {
        return internal::AtLocation(
            InvalidArgument("INVALID_GRAPH",
                            absl::StrCat("an Input named ", Quote(node->name), " was made at ",
                                         first->second, "; use that node, or another name"),
                            {{"node", node->name}}),
            location);
      }
      names_[node] = node->name;
    }
    for (const NodeState* node : order_) {
      if (!node->name.empty()) NameIfUnnamed(*node, node->name);
    }
    for (const auto& [name, node] : outputs) {
      const NodeState& state = *Access::State(node);
      if (state.output_index == 0 && CanNameNode(name)) NameIfUnnamed(state, name);
    }
    for (const NodeState* node : order_) NameIfUnnamed(*node, std::string(node->op));
    return absl::OkStatus();
  }

  void NameIfUnnamed(const NodeState& node, const std::string& wanted) {
    if (names_[&node].empty()) names_[&node] = ClaimName(wanted, node);
  }

  std::string ClaimName(const std::string& wanted, const NodeState& node) {
    std::string name = wanted;
    while (graph_.locations.contains(name) ||
           (!node.later_outputs.empty() && stems_.contains(name))) {
      name = absl::StrCat(wanted, "_", ++suffixes_[wanted]);
    }
    graph_.locations.emplace(name, internal::LocationText(node.where));
    return name;
  }

  std::string Reference(const NodeState& node) {
    const std::string& name = names_[&node.Op()];
    return node.output_index == 0 ? name : absl::StrCat(name, ":", node.output_index);
  }

  void WriteNode(const NodeState& node, bool needed) {
    v1::Node* message = graph_.message.add_nodes();
    message->set_name(names_[&node]);
    message->set_op(node.op);
    message->set_device(node.device);
    for (const internal::NodePtr& input : node.inputs) {
      message->add_inputs(input ? Reference(*input) : "");
      if (const auto fed = fed_.find(input.get()); fed != fed_.end()) {
        std::string& device = graph_.constants[fed->second].device;
        if (device.empty()) device = PinOf(node);
      }
    }
    for (const internal::NodePtr& other : node.colocate_with) {
      message->add_colocate_with(names_[&other->Op()]);
    }
    for (const auto& attribute : node.attributes) {
      std::visit([&](const auto& value) { SetAttribute(message, attribute.first, value); },
                 attribute.second);
    }
    if (node.value) WriteConstant(node, needed, message);
    if (node.model) graph_.models[node.model->id] = node.model;
  }

  static std::string PinOf(const NodeState& node) {
    const NodeState* pinned = &node;
    while (pinned->device.empty() && !pinned->colocate_with.empty()) {
      pinned = &pinned->colocate_with.back()->Op();
    }
    return pinned->device;
  }

  void WriteConstant(const NodeState& node, bool needed, v1::Node* message) {
    const size_t size = node.value->bytes().size();
    if (inline_bytes_ < kGraphConstantBudget ? size < kLargeConstantBytes
                                             : internal::IsSmall(node.value->type())) {
      inline_bytes_ += size;
      internal::SetType(node.value->type(), message->mutable_value());
      message->mutable_value()->set_data(internal::AsText(node.value->bytes()));
      return;
    }
    SetAttribute(message, "dtype", DTypeName(node.dtype));
    SetAttribute(message, "shape", node.value->shape());
    if (!needed) return;
    fed_[&node] = graph_.constants.size();
    graph_.constants.push_back({message->name(), *node.value, PinOf(node)});
  }

  void WriteOutputs(const std::vector<Graph::Output>& outputs) {
    std::unordered_set<std::string> written;
    for (const auto& [name, handle] : outputs) {
      const NodeState* node = Access::State(handle).get();
      std::string reference = Reference(*node);
      if (!written.insert(reference).second) {
        // A second name gets a node of its own, so that one can be kept and the other returned.
        v1::Node* twin = graph_.message.add_nodes();
        twin->set_op("Identity");
        twin->add_inputs(reference);
        twin->add_colocate_with(names_[&node->Op()]);
        reference = ClaimName(CanNameNode(name) ? name : "Identity", *node);
        twin->set_name(reference);
      }
      graph_.message.add_outputs(reference);
      graph_.output_names.push_back(name);
      if (reference != name) graph_.renamed_outputs[reference] = name;
    }
  }

  GraphState& graph_;
  std::vector<const NodeState*> order_;
  std::unordered_map<const NodeState*, std::string> names_;
  std::unordered_map<std::string, size_t> suffixes_;
  // Holds "a" if a node is named "a:1", which would hide output 1 of a node named "a".
  std::unordered_set<std::string> stems_;
  std::unordered_map<const NodeState*, size_t> fed_;  // Indices into `graph_.constants`.
  size_t inline_bytes_ = 0;
};

}  // namespace

const std::string& GraphState::OutputName(const std::string& reference) const {
  const auto renamed = renamed_outputs.find(reference);
  return renamed == renamed_outputs.end() ? reference : renamed->second;
}

absl::Status GraphState::Locate(const absl::Status& error) const {
  const ErrorFieldMap fields = ErrorFields(error);
  const auto node = fields.find("node");
  const auto location = node == fields.end() ? locations.end() : locations.find(node->second);
  if (location != locations.end()) return internal::AtLocation(error, location->second);
  if (!file.empty() && absl::IsInvalidArgument(error)) return WithContext(error, file);
  return error;
}

Graph::Graph(std::initializer_list<Output> outputs) : Graph(std::vector<Output>(outputs)) {}

Graph::Graph(const std::vector<Output>& outputs) {
  auto state = std::make_shared<GraphState>();
  state->status = GraphWriter(state.get()).Write(outputs);
  state_ = std::move(state);
}

const absl::Status& Graph::status() const { return state_->status; }
const std::vector<std::string>& Graph::output_names() const { return state_->output_names; }

}  // namespace gpuyard
