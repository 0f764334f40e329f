#include "server/models/inlining.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/base/digest.h"
#include "server/models/output_types.h"

namespace gpuyard::server {
namespace {

Integers FedDefaults(const Node& call) {
  return Attributes(call.attributes, call.op->attributes).List("fed").value_or(Integers());
}

class Inliner {
 public:
  GraphDefinition definition;
  absl::flat_hash_map<std::string, WeightFeed> weights;  // By the name of its node.

  Inliner(const Graph& graph, const InliningOptions& options) : graph_(graph), options_(options) {}

  absl::Status Inline() {
    for (int32_t i = 0; i < std::ssize(graph_.nodes); ++i) definition.nodes.push_back(Placed(i));
    for (const Output& output : graph_.outputs) definition.outputs.push_back(output.name);
    for (int32_t call = 0; call < std::ssize(options_.calls); ++call) {
      const int32_t index = graph_.model_calls[call];
      RETURN_IF_ERROR(graph_.Blame(index, CheckPorts(index, options_.calls[call])));
      definition.model_runs[index] = options_.calls[call].run;
      if (!options_.calls[call].run.whole) InlineCall(call);
    }
    return absl::OkStatus();
  }

 private:
  NodeDefinition Placed(int32_t index) {
    NodeDefinition node = DefinitionOf(graph_, index);
    const int32_t group = graph_.nodes[index].group;
    if (group != index) node.colocate_with = {graph_.nodes[group].name};
    return node;
  }

  absl::Status CheckPorts(int32_t index, const InliningOptions::Call& call) const {
    const ModelContent& content = *call.content;
    const size_t given = graph_.nodes[index].inputs.size();
    const Integers fed = FedDefaults(graph_.nodes[index]);
    std::set<int64_t> seen;
    for (const int64_t place : fed) {
      if (place >= 0 && place < std::ssize(content.imported.defaulted) && seen.insert(place).second)
        continue;
      return Invalid("the attribute \"fed\" takes distinct places among the model's ",
                     content.imported.defaulted.size(), " inputs that have a default");
    }
    if (given != content.inputs.size() + fed.size()) {
      const auto name = [](std::string* out, const std::string& it) { *out += Quote(it); };
      return Invalid(
          "the model's inputs are [",
          Abbreviate(absl::StrJoin(InputNamesOf(graph_.nodes[index], content), ", ", name), 500),
          "], but it has ", given);
    }
    int32_t last_read = 0;
    const auto note = [&](Port port) {
      if (port.node == index) last_read = std::max(last_read, port.output);
    };
    for (const Node& node : graph_.nodes) std::ranges::for_each(node.inputs, note);
    std::ranges::for_each(graph_.outputs, note, &Output::port);
    if (last_read < std::ssize(content.outputs)) return absl::OkStatus();
    return InvalidArgument("UNKNOWN_NODE",
                           absl::StrCat(Quote(ReferenceTo(graph_, {index, last_read})),
                                        " does not exist: the model has ", content.outputs.size(),
                                        content.outputs.size() == 1 ? " output" : " outputs"));
  }

  // "CALL/", with more slashes if a node of the model, or one of its outputs, would otherwise be
  // spelt like another node.
  std::string TakePrefix(const std::string& call, const ImportedModel& imported) {
    std::string prefix = Abbreviate(call, kMaxNameBytes / 2) + "/";
    const auto is_taken = [&](const std::string& inner) {
      const std::string name = prefix + inner;
      return graph_.node_by_name.contains(name) || inlined_names_.contains(name);
    };
    const auto clashes = [&](const NodeDefinition& node) {
      return is_taken(node.name) || std::ranges::any_of(node.inputs, is_taken);
    };
    while (std::ranges::any_of(imported.nodes, clashes) ||
           std::ranges::any_of(imported.outputs, is_taken)) {
      prefix += "/";
    }
    for (const NodeDefinition& node : imported.nodes) inlined_names_.insert(prefix + node.name);
    return prefix;
  }

  // The call's own node stays, to pass on the first output.
  void InlineCall(int32_t call) {
    const int32_t index = graph_.model_calls[call];
    const ImportedModel& imported = options_.calls[call].content->imported;
    const NodeDefinition outer = definition.nodes[index];
    const bool shares_device = graph_.nodes[index].pin_class >= 0;
    const std::string prefix = TakePrefix(outer.name, imported);
    const auto rename = [&](const std::string& inner) {
      if (inner.starts_with('#')) return outer.inputs[std::stoi(inner.substr(1))];
      return inner.empty() ? "" : prefix + inner;
    };
    const auto add = [&](NodeDefinition node) {
      node.device = outer.device;
      if (shares_device) node.colocate_with = {outer.name};
      definition.nodes.push_back(std::move(node));
    };
    const Integers fed = FedDefaults(graph_.nodes[index]);
    absl::flat_hash_map<std::string_view, size_t> input_for;
    for (size_t i = 0; i < fed.size(); ++i) {
      input_for[imported.defaulted[fed[i]].node] = outer.inputs.size() - fed.size() + i;
    }
    for (NodeDefinition node : imported.nodes) {
      if (const auto input = input_for.find(node.name); input != input_for.end()) {
        node = {node.name, "Identity", {absl::StrCat("#", input->second)}};
      }
      node.name = rename(node.name);
      for (std::string& input : node.inputs) input = rename(input);
      add(std::move(node));
    }
    for (int32_t i = 0; i < std::ssize(imported.weights); ++i) {
      weights[rename(imported.weights[i].node)] = {call, i};
    }
    for (int32_t i = 1; i < std::ssize(imported.outputs); ++i) {
      add({ReferenceTo(graph_, {index, i}), "Identity", {rename(imported.outputs[i])}});
    }
    // The job may spell such an output in another way, such as "CALL:01".
    for (const auto& [name, port] : graph_.outputs) {
      if (port.node != index || port.output == 0 || name == ReferenceTo(graph_, port)) continue;
      add({name, "Identity", {ReferenceTo(graph_, port)}});
    }
    NodeDefinition& first = definition.nodes[index];
    first.op = "Identity";
    first.inputs = {rename(imported.outputs[0])};
    first.attributes.clear();
  }

  const Graph& graph_;
  const InliningOptions& options_;
  absl::flat_hash_set<std::string> inlined_names_;
};

}  // namespace

std::string InliningOptions::Key() const {
  std::string key;
  for (const Call& call : calls) absl::StrAppend(&key, call.run.reason, "\n");
  for (const int32_t output : kept_outputs) absl::StrAppend(&key, " ", output);
  return key;
}

std::vector<std::string> InputNamesOf(const Node& call, const ModelContent& content) {
  std::vector<std::string> names;
  names.reserve(call.inputs.size());
  for (const OnnxPort& port : content.inputs) names.push_back(port.name);
  for (const int64_t place : FedDefaults(call))
    names.push_back(content.imported.defaulted[place].name);
  return names;
}

absl::StatusOr<InlinedGraph> InlineModels(const Graph& graph, const InliningOptions& options) {
  Inliner inliner(graph, options);
  RETURN_IF_ERROR(inliner.Inline());
  InlinedGraph inlined;
  ASSIGN_OR_RETURN(inlined.string_outputs, FindStringOutputs(graph, options));
  ASSIGN_OR_RETURN(inlined.graph, CheckGraph(std::move(inliner.definition),
                                             Digest(graph.id + options.Key()).substr(0, 32)));
  for (const Feed& feed : std::span(inlined.graph->feeds).subspan(graph.feeds.size())) {
    inlined.weights.push_back(inliner.weights.at(inlined.graph->nodes[feed.node].name));
  }
  return inlined;
}

}  // namespace gpuyard::server
