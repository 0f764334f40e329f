#include "server/graph/round.h"

#include <ranges>

namespace gpuyard::server {

RoundCutter::RoundCutter(const Graph& graph, std::span<const Port> known)
    : graph_(graph), known_(known.begin(), known.end()), included_(graph.nodes.size()) {
  for (const int32_t call : graph.model_calls) outputs_read_[call];
  const auto note = [this](Port port) {
    const auto call = outputs_read_.find(port.node);
    if (call != outputs_read_.end()) call->second.insert(port.output);
  };
  for (const Output& output : graph.outputs) {
    if (!known_.contains(output.port)) included_[output.port.node] = true;
    note(output.port);
  }
  IncludeInputs();
  for (const Node& node : graph.nodes) {
    if (node.needed) std::ranges::for_each(node.inputs, note);
  }
}

void RoundCutter::IncludeInputs() {
  for (const int32_t node : std::views::reverse(graph_.order)) {
    if (!included_[node]) continue;
    for (const Port input : graph_.nodes[node].inputs) {
      if (input.node != kNone && !known_.contains(input)) included_[input.node] = true;
    }
  }
}

void RoundCutter::Cut(std::span<const int32_t> ends, const std::function<bool(int32_t)>& lasts,
                      Round& round) {
  const std::vector<bool> left = std::exchange(included_, std::vector<bool>(graph_.nodes.size()));
  for (const int32_t node : ends) included_[node] = true;
  IncludeInputs();
  std::set<Port> read_later;
  for (const Output& output : graph_.outputs) read_later.insert(output.port);
  for (size_t i = 0; i < graph_.nodes.size(); ++i) {
    const std::vector<Port>& inputs = graph_.nodes[i].inputs;
    if (left[i] && !included_[i]) read_later.insert(inputs.begin(), inputs.end());
  }
  round.last = false;
  for (const Port port : read_later) {
    if (port.node == kNone) continue;
    const Node& node = graph_.nodes[port.node];
    if (known_.contains(port)) {
      round.still_needed.push_back(port);
    } else if (node.feed != kNone ? !lasts(node.feed)
                                  : included_[port.node] && node.constant == kNone) {
      round.passed.push_back(port);
    }
  }
}

}  // namespace gpuyard::server
