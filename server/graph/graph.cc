#include "server/graph/graph.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/graph/subgraphs.h"

namespace gpuyard::server {
namespace {

int64_t WeightOf(const Attribute& attribute) {
  int64_t weight = sizeof(Attribute);
  if (const auto* text = std::get_if<std::string>(&attribute.value)) weight += std::ssize(*text);
  if (const auto* list = std::get_if<Attribute::List>(&attribute.value)) {
    for (const Attribute& item : *list) weight += WeightOf(item);
  }
  return weight;
}

class GraphChecker {
 public:
  GraphChecker(GraphDefinition& definition, Graph& graph)
      : definition_(definition), graph_(graph) {}

  absl::Status Check() {
    RETURN_IF_ERROR(NameNodes());
    for (int32_t i = 0; i < std::ssize(graph_.nodes); ++i) {
      RETURN_IF_ERROR(graph_.Blame(i, ReadNode(i)));
    }
    RETURN_IF_ERROR(ReadOutputs());
    RETURN_IF_ERROR(Sort());
    FindReaders();
    FindShapeFeeds();
    ClassifyPins();
    for (const int32_t index : graph_.order) {
      const Node& node = graph_.nodes[index];
      if (node.needed && node.op->name == "Model") graph_.model_calls.push_back(index);
    }
    graph_.model_runs = std::move(definition_.model_runs);
    return absl::OkStatus();
  }

 private:
  absl::Status NameNodes() {
    graph_.nodes.reserve(definition_.nodes.size());
    graph_.node_by_name.reserve(definition_.nodes.size());
    for (NodeDefinition& written : definition_.nodes) {
      const auto index = static_cast<int32_t>(graph_.nodes.size());
      if (const absl::Status named = CheckName(written.name); !named.ok()) {
        return WithContext(named, absl::StrCat("node number ", index + 1),
                           {{"node", written.name}});
      }
      const bool unique = graph_.node_by_name.emplace(written.name, index).second;
      graph_.nodes.push_back({.name = std::move(written.name),
                              .from_model = written.from_model,
                              .subgraphs = written.subgraphs,
                              .group = index});
      if (!unique) return graph_.Blame(index, Invalid("another node has the same name"));
      const absl::StatusOr<const OpDefinition*> op =
          written.model_op != nullptr ? written.model_op : FindOp(written.op);
      RETURN_IF_ERROR(graph_.Blame(index, op.status()));
      graph_.nodes.back().op = *op;
    }
    return absl::OkStatus();
  }

  absl::Status ReadNode(int32_t index) {
    NodeDefinition& written = definition_.nodes[index];
    Node& node = graph_.nodes[index];
    RETURN_IF_ERROR(CheckAttributes(written.attributes, node.op->attributes));
    RETURN_IF_ERROR(node.op->CheckInputs(written.inputs, written.attributes));
    node.inputs.resize(written.inputs.size());
    for (size_t i = 0; i < written.inputs.size(); ++i) {
      if (written.inputs[i].empty()) continue;
      ASSIGN_OR_RETURN(node.inputs[i], Resolve("input", written.inputs[i]));
    }
    for (const std::string& name : written.colocate_with) {
      ASSIGN_OR_RETURN(const Port other, Resolve("colocate_with", name));
      graph_.nodes[GroupOf(index)].group = GroupOf(other.node);
    }
    ASSIGN_OR_RETURN(node.hint, InternHint(written.device));

    const Attributes attributes(written.attributes, node.op->attributes);
    if (node.op->name == "Constant") return ReadConstant(index, attributes);
    if (written.value.has_value()) return Invalid("only a Constant has a value");
    if (node.op->name == "Input") return ReadFeed(index, attributes);
    node.attributes = std::move(written.attributes);
    return absl::OkStatus();
  }

  absl::Status ReadFeed(int32_t index, const Attributes& attributes) {
    Feed feed{.node = index, .dtype = attributes.Type("dtype"), .shape = attributes.List("shape")};
    if (feed.shape.has_value()) {
      TensorType smallest{feed.dtype, *feed.shape};
      std::ranges::replace(smallest.shape, kUnknownSize, 0);
      RETURN_IF_ERROR(ValidateType(smallest));
    }
    graph_.nodes[index].feed = static_cast<int32_t>(graph_.feeds.size());
    graph_.feeds.push_back(std::move(feed));
    return absl::OkStatus();
  }

  absl::Status ReadConstant(int32_t index, const Attributes& attributes) {
    std::optional<Tensor> value = definition_.nodes[index].value;
    if (!value.has_value()) {
      const std::optional<Shape> shape = attributes.List("shape");
      if (!attributes.Has("value")) {
        if (shape.has_value()) return ReadFeed(index, attributes);
        return Invalid(R"(it needs the attribute "value")");
      }
      ASSIGN_OR_RETURN(value, attributes.Elements("value", attributes.Type("dtype")));
      if (shape.has_value()) {
        ASSIGN_OR_RETURN(value, Reshaped(*value, *shape));
      }
    } else if (!definition_.nodes[index].attributes.empty()) {
      return Invalid("it takes its value as bytes or as attributes, but not both");
    }
    graph_.nodes[index].constant = static_cast<int32_t>(graph_.constants.size());
    graph_.constants.push_back(*std::move(value));
    return absl::OkStatus();
  }

  static absl::StatusOr<Tensor> Reshaped(const Tensor& value, const Shape& shape) {
    RETURN_IF_ERROR(ValidateType({value.dtype(), shape}));
    if (ElementCount(shape) != ElementCount(value.shape())) {
      return InvalidArgument("SHAPE_MISMATCH",
                             absl::StrCat("its ", ElementCount(value.shape()),
                                          " values do not fill shape ", ShapeText(shape)));
    }
    ASSIGN_OR_RETURN(Tensor reshaped, Tensor::Allocate({value.dtype(), shape}));
    std::ranges::copy(value.bytes(), reshaped.mutable_bytes().begin());
    return reshaped;
  }

  absl::StatusOr<int32_t> InternHint(const std::string& text) {
    if (text.empty()) return kNone;
    if (const auto found = hint_by_text_.find(text); found != hint_by_text_.end()) {
      return found->second;
    }
    ASSIGN_OR_RETURN(DeviceHint parsed, ParseDeviceHint(text));
    if (parsed.IsLocal() && !parsed.NamesDevice()) return hint_by_text_[text] = kNone;
    graph_.hints.push_back({text, std::move(parsed)});
    return hint_by_text_[text] = static_cast<int32_t>(graph_.hints.size()) - 1;
  }

  // A whole name wins over "name:1", since imported models have names with colons.
  absl::StatusOr<Port> Resolve(std::string_view role, std::string_view reference) const {
    auto found = graph_.node_by_name.find(reference);
    if (found != graph_.node_by_name.end()) return Port{found->second};
    std::string advice;
    const size_t colon = reference.rfind(':');
    uint32_t output = 0;
    if (colon != std::string_view::npos && absl::SimpleAtoi(reference.substr(colon + 1), &output)) {
      found = graph_.node_by_name.find(reference.substr(0, colon));
    }
    if (found != graph_.node_by_name.end()) {
      const size_t count = graph_.nodes[found->second].op->MostOutputs();
      if (output < count) return Port{found->second, static_cast<int32_t>(output)};
      advice =
          absl::StrCat(" does not exist: ", Quote(found->first), " has ",
                       count == 1 ? "one output" : absl::StrCat("at most ", count, " outputs"));
    } else {
      std::vector<std::string_view> names;
      for (const Node& node : graph_.nodes | std::views::take(10000)) names.push_back(node.name);
      advice = " names no node";
      if (!names.empty())
        absl::StrAppend(&advice, "; the nearest is ", Quote(Nearest(reference, names)));
    }
    return InvalidArgument("UNKNOWN_NODE", absl::StrCat(role, " ", Quote(reference), advice),
                           {{"reference", std::string(reference)}});
  }

  absl::Status ReadOutputs() {
    if (definition_.outputs.empty()) {
      return Invalid(R"(the graph has no outputs; list the nodes to return in "outputs")");
    }
    absl::flat_hash_set<std::string_view> seen;
    for (const std::string& name : definition_.outputs) {
      if (!seen.insert(name).second) continue;
      ASSIGN_OR_RETURN(const Port port, Resolve("output", name));
      graph_.outputs.push_back({name, port});
      graph_.nodes[port.node].needed = true;
    }
    return absl::OkStatus();
  }

  void FindReaders() {
    for (const int32_t reader : std::views::reverse(graph_.order)) {
      if (!graph_.nodes[reader].needed) continue;
      for (const Port input : graph_.nodes[reader].inputs) {
        if (input.node == kNone) continue;
        Node& read = graph_.nodes[input.node];
        read.sole_reader = std::exchange(read.needed, true) ? kNone : reader;
      }
    }
  }

  void FindShapeFeeds() {
    for (const int32_t index : std::views::reverse(graph_.order)) {
      const Node& node = graph_.nodes[index];
      if (node.feed != kNone) graph_.feeds[node.feed].decides_shape = node.decides_shape;
      // A whole model runs before any shape that it decides is needed.
      if (node.op->name == "Model" && definition_.model_runs.contains(index)) continue;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.InputDecides(i, node.decides_shape)) {
          graph_.nodes[node.inputs[i].node].decides_shape = true;
        }
      }
    }
  }

  // A colocated node's class is its group, and any other's is what its hint means.
  void ClassifyPins() {
    std::vector<int32_t> members(graph_.nodes.size());
    for (int32_t i = 0; i < std::ssize(members); ++i) ++members[graph_.nodes[i].group = GroupOf(i)];
    absl::flat_hash_map<std::string, int32_t> by_meaning;
    std::vector<int32_t> of_hint;
    for (const auto& [text, hint] : graph_.hints) {
      const std::string meaning =
          hint.IsLocal()
              ? absl::StrCat(hint.type, ":", hint.index.value_or(kNone), hint.uuid_prefix)
              : text;
      of_hint.push_back(by_meaning.emplace(meaning, kNone - 1 - std::ssize(of_hint)).first->second);
    }
    for (Node& node : graph_.nodes) {
      node.pin_class = node.hint == kNone ? kNone : of_hint[node.hint];
      if (members[node.group] > 1) node.pin_class = node.group;
    }
  }

  // Union-find, halving paths on the way.
  int32_t GroupOf(int32_t index) {
    while (graph_.nodes[index].group != index) {
      int32_t& parent = graph_.nodes[index].group;
      parent = graph_.nodes[parent].group;
      index = parent;
    }
    return index;
  }

  struct Visit {
    int32_t node;
    size_t next_input = 0;
  };

  // Depth first, on a stack of our own, since a chain may have a million nodes.
  absl::Status Sort() {
    enum class Mark : uint8_t { kNew, kOnPath, kDone };
    std::vector<Mark> marks(graph_.nodes.size(), Mark::kNew);
    std::vector<Visit> path;
    for (int32_t root = 0; root < std::ssize(marks); ++root) {
      if (marks[root] == Mark::kNew) path.push_back({root});
      while (!path.empty()) {
        Visit& visit = path.back();
        const std::vector<Port>& inputs = graph_.nodes[visit.node].inputs;
        marks[visit.node] = Mark::kOnPath;
        if (visit.next_input == inputs.size()) {
          marks[visit.node] = Mark::kDone;
          graph_.order.push_back(visit.node);
          path.pop_back();
          continue;
        }
        const int32_t input = inputs[visit.next_input++].node;
        if (input == kNone) continue;
        if (marks[input] == Mark::kOnPath) return CycleError(path, input);
        if (marks[input] == Mark::kNew) path.push_back({input});
      }
    }
    return absl::OkStatus();
  }

  absl::Status CycleError(const std::vector<Visit>& path, int32_t start) const {
    constexpr int kShown = 8;
    const auto first = std::ranges::find(path, start, &Visit::node);
    std::string cycle;
    for (const Visit& visit : std::span(first, path.end()) | std::views::take(kShown)) {
      absl::StrAppend(&cycle, Quote(graph_.nodes[visit.node].name), " needs ");
    }
    if (path.end() - first > kShown) cycle += "... needs ";
    return graph_.Blame(start,
                        InvalidArgument("CYCLE", absl::StrCat("it is on a cycle: ", cycle,
                                                              Quote(graph_.nodes[start].name))));
  }

  GraphDefinition& definition_;
  Graph& graph_;
  absl::flat_hash_map<std::string, int32_t> hint_by_text_;
};

}  // namespace

bool Node::InputDecides(size_t index, bool outputs_decide) const {
  if (inputs[index].node == kNone) return false;
  if (subgraphs != nullptr) {
    return (outputs_decide ? subgraphs->deciding_with_outputs : subgraphs->deciding)[index];
  }
  const InputSpec::Use use = op->Input(index).use;
  return use == InputSpec::Use::kSetting || (outputs_decide && use != InputSpec::Use::kType);
}

int64_t Graph::Weight() const {
  size_t weight = sizeof(Graph);
  for (const Node& node : nodes) {
    weight += 2 * (sizeof(Node) + node.name.size()) + node.inputs.size() * sizeof(Port);
    for (const auto& [name, attribute] : node.attributes) weight += 2 * WeightOf(attribute);
  }
  for (const Tensor& constant : constants) weight += constant.bytes().size();
  return static_cast<int64_t>(weight);
}

std::string Graph::Describe(int32_t node) const {
  std::string text = absl::StrCat("node ", Quote(nodes[node].name));
  if (nodes[node].op != nullptr) absl::StrAppend(&text, " (", nodes[node].op->name, ")");
  return text;
}

absl::Status Graph::Blame(int32_t node, const absl::Status& status) const {
  if (status.ok()) return status;
  return WithContext(status, Describe(node), {{"node", nodes[node].name}});
}

absl::StatusOr<std::shared_ptr<const Graph>> CheckGraph(GraphDefinition definition,
                                                        std::string id) {
  auto graph = std::make_shared<Graph>();
  graph->id = std::move(id);
  RETURN_IF_ERROR(GraphChecker(definition, *graph).Check());
  return graph;
}

NodeDefinition DefinitionOf(const Graph& graph, int32_t index) {
  const Node& node = graph.nodes[index];
  NodeDefinition written{.name = node.name,
                         .op = std::string(node.op->name),
                         .device = node.hint == kNone ? "" : graph.hints[node.hint].text,
                         .attributes = node.attributes,
                         .from_model = node.from_model,
                         .model_op = node.from_model ? node.op : nullptr,
                         .subgraphs = node.subgraphs};
  written.inputs.reserve(node.inputs.size());
  for (const Port input : node.inputs) written.inputs.push_back(ReferenceTo(graph, input));
  if (node.constant != kNone) written.value = graph.constants[node.constant];
  if (node.feed == kNone) return written;
  const Feed& feed = graph.feeds[node.feed];
  written.attributes["dtype"] = {std::string(DTypeName(feed.dtype))};
  if (feed.shape.has_value()) written.attributes["shape"] = IntegersValue(*feed.shape);
  return written;
}

std::string ReferenceTo(const Graph& graph, Port port) {
  if (port.node == kNone) return "";
  const std::string& name = graph.nodes[port.node].name;
  if (port.output == 0) return name;
  std::string reference = absl::StrCat(name, ":", port.output);
  while (graph.node_by_name.contains(reference)) reference.insert(name.size() + 1, "0");
  return reference;
}

absl::Status FaultError(const Graph& graph, const DataFault& fault) {
  return graph.Blame(
      fault.node,
      fault.kind == DataFault::Kind::kDivisionByZero
          ? InvalidArgument(
                "DIVISION_BY_ZERO",
                "it divided an integer by zero; guard the divisor with Where, or use floats")
          : InvalidArgument(
                "INDEX_OUT_OF_RANGE",
                "an index is out of range; for an axis of size n, each must be from -n to n - 1"));
}

absl::Status CheckName(std::string_view name) {
  if (name.empty()) return Invalid("it needs a name");
  if (name.size() > kMaxNameBytes) {
    return InvalidArgument("LIMIT_EXCEEDED",
                           absl::StrCat("the name ", Quote(name), " has ", name.size(),
                                        " bytes; the limit is ", kMaxNameBytes),
                           {{"limit", "name_bytes"}});
  }
  if (std::ranges::any_of(name, [](char c) { return absl::ascii_iscntrl(c); })) {
    return Invalid("the name ", Quote(name), " has a control character");
  }
  return absl::OkStatus();
}

}  // namespace gpuyard::server
