#include "server/graph/subgraphs.h"

#include "common/status_macros.h"
#include "server/graph/half_precision.h"

namespace gpuyard::server {
namespace {

// Lowering a node takes about as long as this many items of a sequence.
constexpr int64_t kWorkOfNode = 16;

// How a node's inputs and a subgraph's feeds and outputs line up.
struct Wiring {
  size_t settings = 0;  // The node's first inputs, which always decide.
  size_t own_feeds = 0;
  // The values that pass from one iteration to the next.
  size_t carried = 0;
  size_t first_carried_feed = 0;
  size_t first_carried_output = 0;
};

absl::StatusOr<Wiring> WiringOf(const NodeDefinition& node, const Subgraphs& subgraphs) {
  const size_t own = node.inputs.size() - subgraphs.outer_values;
  if (node.op == "If" && own == 1 && subgraphs.graphs.size() == 2) return Wiring{.settings = 1};
  if (node.op == "Loop" && own >= 2 && subgraphs.graphs.size() == 1)
    return Wiring{2, own, own - 2, 2, 1};
  if (node.op == "Scan" && subgraphs.graphs.size() == 1) {
    RETURN_IF_ERROR(CheckAttributes(node.attributes, node.model_op->attributes));
    const int64_t scanned =
        Attributes(node.attributes, node.model_op->attributes).Integer("num_scan_inputs");
    if (scanned >= 1 && std::cmp_less_equal(scanned, own)) return Wiring{0, own, own - scanned};
  }
  return Invalid("it has the wrong number of inputs or subgraphs");
}

// Marks the feeds that decide, if the first `outputs` of the graph do.
void MarkDecidingFeeds(const Graph& graph, const Wiring& wiring, size_t outputs, size_t first_input,
                       std::vector<bool>& inputs) {
  std::vector<bool> marked(graph.nodes.size());
  std::vector<int32_t> pending;
  const auto mark = [&](int32_t node) {
    if (!marked[node]) pending.push_back(node);
    marked[node] = true;
  };
  for (const int32_t node : graph.order) {
    if (graph.nodes[node].decides_shape) mark(node);
  }
  for (const Output& output : std::span(graph.outputs).first(outputs)) mark(output.port.node);
  while (!pending.empty()) {
    const Node& node = graph.nodes[pending.back()];
    pending.pop_back();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.InputDecides(i, true)) mark(node.inputs[i].node);
    }
    if (node.feed == kNone) continue;
    inputs[first_input + node.feed] = true;
    const size_t carried = node.feed - wiring.first_carried_feed;
    if (carried < wiring.carried)
      mark(graph.outputs[wiring.first_carried_output + carried].port.node);
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Subgraphs>> CheckSubgraphs(const NodeDefinition& node,
                                                                Subgraphs subgraphs) {
  ASSIGN_OR_RETURN(const Wiring wiring, WiringOf(node, subgraphs));
  subgraphs.deciding.resize(node.inputs.size());
  std::fill_n(subgraphs.deciding.begin(), wiring.settings, true);
  subgraphs.deciding_with_outputs = subgraphs.deciding;
  for (const std::shared_ptr<const Graph>& graph : subgraphs.graphs) {
    if (graph->feeds.size() != wiring.own_feeds + subgraphs.outer_values ||
        graph->outputs.size() != subgraphs.graphs[0]->outputs.size() ||
        graph->outputs.size() < std::max(wiring.first_carried_output + wiring.carried,
                                         wiring.first_carried_output + 1)) {
      return Invalid("a subgraph has the wrong number of inputs or outputs");
    }
    const size_t first = node.inputs.size() - graph->feeds.size();
    MarkDecidingFeeds(*graph, wiring, wiring.first_carried_output, first, subgraphs.deciding);
    MarkDecidingFeeds(*graph, wiring, graph->outputs.size(), first,
                      subgraphs.deciding_with_outputs);
  }
  return std::make_shared<const Subgraphs>(std::move(subgraphs));
}

absl::StatusOr<std::vector<Value>> LowerSubgraph(const Call& call, size_t index,
                                                 std::vector<Value> inputs) {
  const Subgraphs& subgraphs = *call.node().subgraphs;
  const Graph& graph = *subgraphs.graphs[index];
  const std::span<const Value> outer = call.inputs().last(subgraphs.outer_values);
  inputs.insert(inputs.end(), outer.begin(), outer.end());
  std::vector<NodeValues> outputs_of(graph.nodes.size());
  const auto lower_node = [&](const Node& node) -> absl::StatusOr<NodeValues> {
    if (node.feed != kNone) return NodeValues{NodeValue{inputs[node.feed]}};
    if (node.constant != kNone) {
      const Tensor& value = graph.constants[node.constant];
      return NodeValues{
          NodeValue{Make(call.store(), Expression::Source{.value = value}, value.type())}};
    }
    std::vector<NodeValue> operands(node.inputs.size());
    std::vector<Value> rounded(node.inputs.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto [maker, output] = node.inputs[i];
      if (maker == kNone) continue;
      if (output >= std::ssize(outputs_of[maker]))
        return Invalid("it reads an output that does not exist");
      operands[i] = outputs_of[maker][output];
      rounded[i] = operands[i].rounded;
    }
    RETURN_IF_ERROR(Call(node, rounded, call.store(), call.folder(), false).CheckDTypes());
    return LowerKeepingFloat32(node.op->name, operands,
                               [&](std::span<const Value> values) -> absl::StatusOr<NodeValues> {
                                 Call inner(node, values, call.store(), call.folder(), false);
                                 ASSIGN_OR_RETURN(const Value first, inner.Lower());
                                 NodeValues outputs = {NodeValue{first}};
                                 for (const Value output : inner.later_outputs)
                                   outputs.push_back({output});
                                 return outputs;
                               });
  };
  for (const int32_t id : graph.order) {
    const Node& node = graph.nodes[id];
    RETURN_IF_ERROR(call.folder().Unroll(kWorkOfNode + std::ssize(node.inputs)));
    if (!node.needed) continue;
    absl::StatusOr<NodeValues> outputs = lower_node(node);
    RETURN_IF_ERROR(graph.Blame(id, outputs.status()));
    outputs_of[id] = *std::move(outputs);
  }
  std::vector<Value> results;
  results.reserve(graph.outputs.size());
  for (const Output& output : graph.outputs)
    results.push_back(outputs_of[output.port.node][0].rounded);
  return results;
}

}  // namespace gpuyard::server
