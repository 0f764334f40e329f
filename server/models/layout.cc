#include "server/models/layout.h"

#include <absl/strings/str_cat.h>

#include <numeric>

#include "common/status_macros.h"
#include "server/base/digest.h"
#include "server/models/inlining.h"
#include "server/models/output_types.h"

namespace gpuyard::server {
namespace {

bool IsSourceNode(const Node& node) { return node.feed != kNone || node.constant != kNone; }

class Cutter {
 public:
  Cutter(const Graph& job, const LayoutOptions& options, InlinedGraph& inlined, Layout& layout)
      : job_(job), options_(options), inlined_(inlined), layout_(layout), graph_(*layout.graph) {}

  absl::Status Cut() {
    layout_.value_count = static_cast<int32_t>(graph_.feeds.size());
    if (layout_.is_ordinary()) return AddOnlyPart();
    FindLevels();
    DraftParts();
    for (const auto& [turn, draft] : drafts_) RETURN_IF_ERROR(AddPart(turn, draft));
    for (const Output& output : graph_.outputs) {
      layout_.output_values.push_back(ValueOf(Resolved(output.port)));
    }
    return absl::OkStatus();
  }

 private:
  // A level, and then a whole model's node, or kNone for the ordinary part that comes before those.
  using Turn = std::pair<int32_t, int32_t>;

  struct Draft {
    std::vector<int32_t> nodes;
    std::set<Port> reads;
    std::set<Port> outputs;
  };

  bool IsWhole(int32_t node) const {
    const auto run = graph_.model_runs.find(node);
    return run != graph_.model_runs.end() && run->second.whole;
  }

  Port Resolved(Port port) const {
    const auto alias = layout_.aliases.find(port.node);
    return alias == layout_.aliases.end() ? port : alias->second;
  }

  Turn TurnOf(int32_t node) const {
    return {levels_[inlined_.origins[node]], IsWhole(node) ? node : kNone};
  }

  int32_t ValueOf(Port port) {
    if (graph_.nodes[port.node].feed != kNone) return graph_.nodes[port.node].feed;
    const auto [entry, added] = values_.try_emplace(port, layout_.value_count);
    if (added) ++layout_.value_count;
    return entry->second;
  }

  // A node's level is the most whole models on any way to it.
  void FindLevels() {
    std::set<int32_t> kept;
    for (const int32_t output : options_.kept_outputs) kept.insert(job_.outputs[output].port.node);
    levels_.resize(job_.nodes.size());
    for (const int32_t index : job_.order) {
      const Node& node = job_.nodes[index];
      if (!node.needed) continue;
      for (const Port input : node.inputs) {
        if (input.node == kNone) continue;
        const int32_t maker = Resolved(input).node;
        levels_[index] = std::max(levels_[index], levels_[maker] + (IsWhole(maker) ? 1 : 0));
      }
      last_level_ = std::max(last_level_, levels_[index] + (IsWhole(index) ? 1 : 0));
      if (node.op->name != "Identity" || kept.contains(index)) continue;
      const Port input = Resolved(node.inputs[0]);
      if (IsWhole(input.node) &&
          (node.pin_class == kNone || node.pin_class == job_.nodes[input.node].pin_class)) {
        layout_.aliases[index] = input;
      }
    }
  }

  void Read(Turn reader, Port port) {
    const bool source = IsSourceNode(graph_.nodes[port.node]);
    if (!source && TurnOf(port.node) == reader) return;
    drafts_[reader].reads.insert(port);
    if (!source) Return(port, reader);
  }

  void Return(Port port, Turn until) {
    drafts_[TurnOf(port.node)].outputs.insert(port);
    Turn& last_use = last_uses_.try_emplace(port, until).first->second;
    last_use = std::max(last_use, until);
  }

  void DraftParts() {
    for (const int32_t index : graph_.order) {
      const Node& node = graph_.nodes[index];
      if (!node.needed || IsSourceNode(node) || layout_.aliases.contains(index)) continue;
      drafts_[TurnOf(index)].nodes.push_back(index);
      for (const Port input : node.inputs) {
        if (input.node != kNone) Read(TurnOf(index), Resolved(input));
      }
    }
    // Tensors are kept last, so that a job that fails keeps none.
    const Turn last = {last_level_, kNone};
    for (int32_t i = 0; i < std::ssize(graph_.outputs); ++i) {
      const Port port = Resolved(graph_.outputs[i].port);
      if (IsSourceNode(graph_.nodes[port.node]) || std::ranges::count(options_.kept_outputs, i)) {
        Read(last, port);
        drafts_[last].outputs.insert(port);
      } else {
        Return(port, last);
      }
    }
    StageFeeds(LayoutOptions::Source::kResident);
    if (drafts_.size() > 1) StageFeeds(LayoutOptions::Source::kStreamed);
  }

  // Only the first part can receive a stream, and a whole model reads only the host's memory. So
  // such feeds pass through an ordinary part that comes first.
  void StageFeeds(LayoutOptions::Source source) {
    const Turn first = {0, kNone};
    std::set<Port> staged;
    for (const auto& [turn, draft] : drafts_) {
      const bool cannot_read =
          source == LayoutOptions::Source::kResident ? turn.second != kNone : turn != first;
      for (const Port port : draft.reads) {
        const int32_t feed = graph_.nodes[port.node].feed;
        if (cannot_read && feed != kNone && feed < std::ssize(options_.feeds) &&
            options_.feeds[feed] == source) {
          staged.insert(port);
        }
      }
    }
    if (!staged.empty()) drafts_[first].outputs.merge(staged);
  }

  absl::Status AddOnlyPart() {
    Layout::Part part{.graph = layout_.graph};
    part.nodes.resize(graph_.nodes.size());
    part.stand_ins.resize(graph_.nodes.size());
    part.feed_values.resize(graph_.feeds.size());
    std::iota(part.nodes.begin(), part.nodes.end(), 0);
    std::iota(part.feed_values.begin(), part.feed_values.end(), 0);
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      part.output_values.push_back(layout_.value_count++);
    }
    layout_.output_values = part.output_values;
    part.kept_outputs = options_.kept_outputs;
    return Finish(std::move(part), std::move(inlined_.definition));
  }

  absl::Status AddPart(Turn turn, const Draft& draft) {
    Layout::Part part;
    GraphDefinition definition;
    const auto add = [&](NodeDefinition node, int32_t original, bool stand_in) {
      definition.nodes.push_back(std::move(node));
      part.nodes.push_back(original);
      part.stand_ins.push_back(stand_in);
    };
    for (int32_t feed = 0; feed < std::ssize(options_.feeds); ++feed) {
      const int32_t index = graph_.feeds[feed].node;
      NodeDefinition node = DefinitionOf(graph_, index);
      const bool read = draft.reads.contains({index});
      if (!read) node.device.clear();
      add(std::move(node), index, !read);
      part.feed_values.push_back(feed);
    }
    for (const Port port : draft.reads) {
      const Node& node = graph_.nodes[port.node];
      if (node.constant == kNone && node.feed < std::ssize(options_.feeds)) continue;
      add(DefinitionOf(graph_, port.node), port.node, false);
      if (node.feed != kNone) part.feed_values.push_back(node.feed);
    }
    // Values that are only passing through are inputs too, so that their memory is accounted for.
    for (const auto& [port, last_use] : last_uses_) {
      if (TurnOf(port.node) >= turn || last_use < turn) continue;
      add({.name = ReferenceTo(graph_, port),
           .op = "Input",
           .device = draft.outputs.contains(port) ? DefinitionOf(graph_, port.node).device : "",
           .attributes = {{"dtype", {std::string("float32")}}},
           .any_dtype = true},
          port.node, true);
      part.feed_values.push_back(ValueOf(port));
    }
    for (const int32_t index : draft.nodes) {
      NodeDefinition node = DefinitionOf(graph_, index);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        node.inputs[i] = ReferenceTo(graph_, Resolved(graph_.nodes[index].inputs[i]));
      }
      add(std::move(node), index, false);
    }
    for (const Port port : draft.outputs) {
      definition.outputs.push_back(ReferenceTo(graph_, port));
      part.output_values.push_back(ValueOf(port));
    }
    if (turn.second != kNone) {
      part.whole_call = std::ranges::find(job_.model_calls, turn.second) - job_.model_calls.begin();
    } else if (turn.first == last_level_) {
      for (const int32_t output : options_.kept_outputs) {
        const auto kept = draft.outputs.find(graph_.outputs[output].port);
        part.kept_outputs.push_back(std::distance(draft.outputs.begin(), kept));
      }
    }
    ASSIGN_OR_RETURN(part.graph, CheckGraph(definition, IdFor("part")));
    return Finish(std::move(part), std::move(definition));
  }

  std::string IdFor(std::string_view kind) const {
    return absl::StrCat(graph_.id, "/", kind, layout_.parts.size(), "/");
  }

  absl::Status Finish(Layout::Part part, GraphDefinition definition) {
    for (int32_t feed = 0; feed < std::ssize(part.graph->feeds); ++feed) {
      const Node& node = part.graph->nodes[part.graph->feeds[feed].node];
      const auto weight = inlined_.weights.find(node.name);
      if (weight == inlined_.weights.end() || !node.needed) continue;
      part.weights.push_back({feed, weight->second.first, weight->second.second});
      definition.outputs.push_back(node.name);
    }
    if (!part.weights.empty()) {
      ASSIGN_OR_RETURN(part.keeping, CheckGraph(std::move(definition), IdFor("keeping")));
      // One that is an output already would be listed once.
      if (part.keeping->outputs.size() != part.graph->outputs.size() + part.weights.size()) {
        part.keeping = nullptr;
      }
    }
    layout_.parts.push_back(std::move(part));
    return absl::OkStatus();
  }

  const Graph& job_;
  const LayoutOptions& options_;
  InlinedGraph& inlined_;
  Layout& layout_;
  const Graph& graph_;
  std::vector<int32_t> levels_;  // For each of the job's nodes.
  int32_t last_level_ = 0;
  std::map<Turn, Draft> drafts_;
  std::map<Port, Turn> last_uses_;
  std::map<Port, int32_t> values_;
};

}  // namespace

std::string LayoutOptions::Key() const {
  std::string key;
  for (const Call& call : calls) absl::StrAppend(&key, call.run.reason, "\n");
  for (const Source source : feeds) key += static_cast<char>(source);
  for (const int32_t output : kept_outputs) absl::StrAppend(&key, " ", output);
  for (const auto& [group, pin] : group_pins) {
    absl::StrAppend(&key, "\n", group, pin.device, "\n", pin.moved_cause, "\n", pin.no_gpu_cause);
  }
  return key;
}

absl::StatusOr<Layout> MakeLayout(const Graph& graph, const LayoutOptions& options) {
  ASSIGN_OR_RETURN(InlinedGraph inlined, InlineModels(graph, options));
  Layout layout{.groups = std::move(inlined.groups)};
  ASSIGN_OR_RETURN(layout.string_outputs, FindStringOutputs(graph, options));
  ASSIGN_OR_RETURN(layout.graph,
                   CheckGraph(inlined.definition, Digest(graph.id + options.Key()).substr(0, 32)));
  RETURN_IF_ERROR(Cutter(graph, options, inlined, layout).Cut());
  return layout;
}

}  // namespace gpuyard::server
