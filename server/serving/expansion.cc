#include "server/serving/expansion.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/base/digest.h"
#include "server/graph/attributes.h"

namespace gpuyard::server {
namespace {

class Expander {
 public:
  GraphDefinition definition;
  std::map<int32_t, ExpandedGraph::Source> sources;  // By node.

  Expander(const Graph& graph, bool use_hints) : graph_(graph), use_hints_(use_hints) {
    const auto note = [&](Port port) {
      if (port.output > 0) later_outputs_[port.node].insert(port.output);
    };
    for (int32_t i = 0; i < std::ssize(graph.nodes); ++i) {
      definition.nodes.push_back(PlacedDefinitionOf(graph, i));
      names_.push_back(graph.nodes[i].name);
      std::ranges::for_each(graph.nodes[i].inputs, note);
    }
    std::ranges::sort(names_);
    for (const auto& [name, port] : graph.outputs) {
      definition.outputs.push_back(name);
      note(port);
    }
  }

  absl::Status Expand(int32_t index, int32_t version, const ServedModel& model) {
    RETURN_IF_ERROR(CheckPorts(index, model));
    NodeDefinition& call = definition.nodes[index];
    if (call.device.empty() && use_hints_) call.device = model.device;
    const Graph& body = *model.body;
    if (!IsOneModelCall(body) || !body.hints.empty()) return WriteOut(index, version, body);
    call.attributes = body.nodes[body.model_calls[0]].attributes;
    sources[index] = {version, 0};
    return absl::OkStatus();
  }

 private:
  absl::Status CheckPorts(int32_t index, const ServedModel& model) {
    const std::vector<Port>& inputs = graph_.nodes[index].inputs;
    if (inputs.size() != model.inputs.size() ||
        std::ranges::count(inputs, kNone, &Port::node) > 0) {
      const auto name = [](std::string* out, const OnnxPort& it) { *out += Quote(it.name); };
      return Invalid("the inputs of the model ", Quote(model.name), " are [",
                     Abbreviate(absl::StrJoin(model.inputs, ", ", name), 500), "], but it has ",
                     inputs.size() - std::ranges::count(inputs, kNone, &Port::node));
    }
    const std::set<int32_t>& read = later_outputs_[index];
    if (read.empty() || *read.rbegin() < std::ssize(model.outputs)) return absl::OkStatus();
    return InvalidArgument("UNKNOWN_NODE",
                           absl::StrCat(Quote(ReferenceTo(graph_, {index, *read.rbegin()})),
                                        " does not exist: the model has ", model.outputs.size(),
                                        model.outputs.size() == 1 ? " output" : " outputs"));
  }

  // No name of the caller's starts with it, so none of the caller's references can mean a node
  // inside the model, however it is spelt.
  std::string TakePrefix(const std::string& call) {
    for (std::string prefix = call + "/";; prefix += "/") {
      const auto next = std::ranges::lower_bound(names_, std::string_view(prefix));
      const bool clashes = next != names_.end() && next->starts_with(prefix);
      if (!clashes && prefixes_.insert(prefix).second) return prefix;
    }
  }

  // The call's own node stays, to pass on the first output.
  absl::Status WriteOut(int32_t index, int32_t version, const Graph& body) {
    constexpr size_t kMostNodes = 1 << 21;
    if (definition.nodes.size() + body.nodes.size() > kMostNodes) {
      return InvalidArgument(
          "LIMIT_EXCEEDED",
          absl::StrCat("with its named models, the graph has more than ", kMostNodes, " nodes"),
          {{"limit", "nodes"}});
    }
    const NodeDefinition outer = definition.nodes[index];
    const std::string prefix = TakePrefix(outer.name);
    const bool shares_device = graph_.nodes[index].pin_class >= 0;
    const auto add = [&](NodeDefinition node) {
      if (node.device.empty()) node.device = outer.device;
      if (shares_device) node.colocate_with.push_back(outer.name);
      definition.nodes.push_back(std::move(node));
    };
    for (int32_t call = 0; call < std::ssize(body.model_calls); ++call) {
      const size_t node = definition.nodes.size() + body.model_calls[call];
      sources[static_cast<int32_t>(node)] = {version, call};
    }
    for (int32_t i = 0; i < std::ssize(body.nodes); ++i) {
      NodeDefinition node = PlacedDefinitionOf(body, i);
      node.name = prefix + node.name;
      for (std::string& name : node.colocate_with) name.insert(0, prefix);
      for (std::string& name : node.inputs) {
        if (!name.empty()) name.insert(0, prefix);
      }
      if (const int32_t feed = body.nodes[i].feed; feed != kNone) {
        node.op = "Identity";
        node.inputs = {outer.inputs[feed]};
        node.attributes.clear();
      }
      add(std::move(node));
    }
    const auto inner = [&](int32_t output) {
      return prefix + ReferenceTo(body, body.outputs[output].port);
    };
    for (const int32_t output : later_outputs_[index]) {
      add({ReferenceTo(graph_, {index, output}), "Identity", {inner(output)}});
    }
    // The job may spell such an output in another way, such as "CALL:01".
    for (const auto& [name, port] : graph_.outputs) {
      if (port.node != index || name == ReferenceTo(graph_, port)) continue;
      add({name, "Identity", {ReferenceTo(graph_, port)}});
    }
    NodeDefinition& first = definition.nodes[index];
    first.op = "Identity";
    first.inputs = {inner(0)};
    first.attributes.clear();
    return absl::OkStatus();
  }

  const Graph& graph_;
  const bool use_hints_;
  std::vector<std::string_view> names_;                 // The graph's own, sorted.
  std::map<int32_t, std::set<int32_t>> later_outputs_;  // Those after a node's first that are read.
  std::set<std::string> prefixes_;
};

}  // namespace

absl::StatusOr<ExpandedGraph> ExpandNamedCalls(const Graph& graph,
                                               std::span<const ServedRef> versions,
                                               bool use_hints) {
  Expander expander(graph, use_hints);
  int32_t version = 0;
  for (const int32_t call : graph.model_calls) {
    if (!CallsByName(graph.nodes[call])) continue;
    RETURN_IF_ERROR(graph.Blame(call, expander.Expand(call, version, *versions[version])));
    ++version;
  }
  ExpandedGraph expanded;
  ASSIGN_OR_RETURN(expanded.graph,
                   CheckGraph(std::move(expander.definition),
                              Digest(ExpansionKey(graph, versions, use_hints)).substr(0, 32)));
  for (const int32_t call : expanded.graph->model_calls) {
    expanded.sources.push_back(expander.sources[call]);
  }
  return expanded;
}

std::string ExpansionKey(const Graph& graph, std::span<const ServedRef> versions, bool use_hints) {
  std::string key = absl::StrCat(graph.id, use_hints ? "+" : "-");
  for (const ServedRef& version : versions) key += version->id;
  return key;
}

bool IsOneModelCall(const Graph& graph) {
  if (graph.model_calls.size() != 1 || graph.nodes.size() != graph.feeds.size() + 1) return false;
  const int32_t call = graph.model_calls[0];
  for (int32_t i = 0; i < std::ssize(graph.outputs); ++i) {
    if (graph.outputs[i].port != Port{call, i}) return false;
  }
  return std::ranges::equal(graph.nodes[call].inputs, graph.feeds, {}, &Port::node, &Feed::node);
}

NodeDefinition PlacedDefinitionOf(const Graph& graph, int32_t node) {
  NodeDefinition written = DefinitionOf(graph, node);
  const int32_t group = graph.nodes[node].group;
  if (group != node) written.colocate_with = {graph.nodes[group].name};
  return written;
}

}  // namespace gpuyard::server
