#include "server/graph/graph.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <ranges>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return InvalidArgument("INVALID_GRAPH", absl::StrCat(parts...));
}

constexpr OpDefinition kInput{"Input"};
constexpr OpDefinition kConstant{"Constant"};

absl::StatusOr<const OpDefinition*> FindOp(std::string_view name) {
  static const auto& ops = *[] {
    auto* all = new absl::flat_hash_map<std::string_view, const OpDefinition*>{
        {kInput.name, &kInput}, {kConstant.name, &kConstant}};
    for (const std::span<const OpDefinition> family : {MathOps(), ShapeOps()}) {
      for (const OpDefinition& op : family) all->emplace(op.name, &op);
    }
    return all;
  }();
  if (const auto found = ops.find(name); found != ops.end()) return found->second;
  std::vector<std::string_view> names;
  for (const auto& [known, op] : ops) names.push_back(known);
  std::ranges::sort(names);
  const std::string nearest(Nearest(name, names));
  return InvalidArgument(
      "UNKNOWN_OP",
      absl::StrCat("unknown op ", Quote(name), "; did you mean ", Quote(nearest), "?"),
      {{"op", std::string(name)}, {"suggestion", nearest}});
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
    for (const int32_t i : std::views::reverse(graph_.order)) {
      Node& node = graph_.nodes[i];
      node.group = GroupOf(i);
      if (!node.needed) continue;
      for (const int32_t input : node.inputs) graph_.nodes[input].needed = true;
    }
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
      graph_.nodes.push_back({.name = std::move(written.name), .group = index});
      if (!unique) return graph_.Blame(index, Invalid("another node has the same name"));
    }
    return absl::OkStatus();
  }

  absl::Status ReadNode(int32_t index) {
    const NodeDefinition& written = definition_.nodes[index];
    Node& node = graph_.nodes[index];
    ASSIGN_OR_RETURN(const OpDefinition* op, FindOp(written.op));
    node.op = op->name;
    const bool any_number = op->inputs == OpDefinition::kAnyNumber;
    if (any_number ? written.inputs.empty() : std::ssize(written.inputs) != op->inputs) {
      return Invalid("it takes ", any_number ? "1 or more" : absl::StrCat(op->inputs),
                     op->inputs == 1 ? " input" : " inputs", ", but has ", written.inputs.size());
    }
    node.inputs.reserve(written.inputs.size());
    for (const std::string& input : written.inputs) {
      ASSIGN_OR_RETURN(node.inputs.emplace_back(), Resolve("input", input));
    }
    for (const std::string& name : written.colocate_with) {
      ASSIGN_OR_RETURN(const int32_t other, Resolve("colocate_with", name));
      graph_.nodes[GroupOf(index)].group = GroupOf(other);
    }
    ASSIGN_OR_RETURN(node.hint, InternHint(written.device));

    AttributeReader attributes(written.attributes);
    if (written.value.has_value() && op != &kConstant)
      return Invalid("only a Constant has a value");
    if (op == &kInput) {
      RETURN_IF_ERROR(ReadFeed(index, attributes, std::nullopt));
    } else if (op == &kConstant) {
      RETURN_IF_ERROR(ReadConstant(index, attributes));
    } else {
      ASSIGN_OR_RETURN(node.specialize, op->read(attributes));
    }
    return attributes.CheckAllRead();
  }

  absl::Status ReadFeed(int32_t index, AttributeReader& attributes, std::optional<DType> fallback) {
    Feed feed{.node = index};
    ASSIGN_OR_RETURN(feed.dtype, attributes.ReadDType("dtype", fallback));
    if (attributes.Has("shape")) {
      ASSIGN_OR_RETURN(feed.shape, attributes.ReadPartialShape("shape"));
      TensorType smallest{feed.dtype, *feed.shape};
      std::ranges::replace(smallest.shape, kUnknownSize, 0);
      RETURN_IF_ERROR(ValidateType(smallest));
    }
    graph_.nodes[index].feed = static_cast<int32_t>(graph_.feeds.size());
    graph_.feeds.push_back(std::move(feed));
    return absl::OkStatus();
  }

  absl::Status ReadConstant(int32_t index, AttributeReader& attributes) {
    std::optional<Tensor> value = definition_.nodes[index].value;
    if (!value.has_value()) {
      if (!attributes.Has("value") && attributes.Has("shape")) {
        return ReadFeed(index, attributes, DType::kFloat32);
      }
      ASSIGN_OR_RETURN(const DType dtype, attributes.ReadDType("dtype", DType::kFloat32));
      ASSIGN_OR_RETURN(value, attributes.ReadTensor("value", dtype));
      ASSIGN_OR_RETURN(const std::optional<Shape> shape, attributes.ReadOptionalIntegers("shape"));
      if (shape.has_value()) {
        ASSIGN_OR_RETURN(value, Reshaped(*value, *shape));
      }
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
  absl::StatusOr<int32_t> Resolve(std::string_view role, std::string_view reference) const {
    auto found = graph_.node_by_name.find(reference);
    if (found != graph_.node_by_name.end()) return found->second;
    std::string advice;
    const size_t colon = reference.rfind(':');
    uint32_t output = 0;
    if (colon != std::string_view::npos && absl::SimpleAtoi(reference.substr(colon + 1), &output)) {
      found = graph_.node_by_name.find(reference.substr(0, colon));
    }
    if (found != graph_.node_by_name.end()) {
      if (output == 0) return found->second;
      advice = absl::StrCat(" does not exist: ", Quote(found->first), " has one output");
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
      ASSIGN_OR_RETURN(const int32_t node, Resolve("output", name));
      graph_.outputs.push_back({name, node});
      graph_.nodes[node].needed = true;
    }
    return absl::OkStatus();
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
        const std::vector<int32_t>& inputs = graph_.nodes[visit.node].inputs;
        marks[visit.node] = Mark::kOnPath;
        if (visit.next_input == inputs.size()) {
          marks[visit.node] = Mark::kDone;
          graph_.order.push_back(visit.node);
          path.pop_back();
          continue;
        }
        const int32_t input = inputs[visit.next_input++];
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

int64_t Graph::Weight() const {
  size_t weight = sizeof(Graph);
  for (const Node& node : nodes) {
    weight += 2 * (sizeof(Node) + node.name.size()) + node.inputs.size() * sizeof(int32_t);
  }
  for (const Tensor& constant : constants) weight += constant.bytes().size();
  return static_cast<int64_t>(weight);
}

std::string Graph::Describe(int32_t node) const {
  std::string text = absl::StrCat("node ", Quote(nodes[node].name));
  if (!nodes[node].op.empty()) absl::StrAppend(&text, " (", nodes[node].op, ")");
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
