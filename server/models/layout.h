// Cuts a graph that calls models into parts that the scheduler can run, one after another: ordinary
// graphs, which take in the models that run op by op, and calls of whole models.
#pragma once

#include "server/graph/graph.h"
#include "server/models/model.h"

namespace gpuyard::server {

// Parts are planned apart, so each colocation group gets its device beforehand.
struct GroupPin {
  std::string device;
  // The parts see only a pin, so the log takes these from here. Each may be empty.
  std::string moved_cause;
  std::string no_gpu_cause;
};

struct PinnedGroup {
  GroupPin pin;
  std::vector<int32_t> nodes;
  std::vector<int32_t> unhinted;  // Those of them that had no hint of their own.
};

// All that decides a job's layout, besides its graph.
struct LayoutOptions {
  enum class Source : char { kAtHand = 'h', kResident = 'r', kStreamed = 's' };

  struct Call {
    std::shared_ptr<const ModelContent> content;
    ModelRun run;
  };

  std::vector<Call> calls;  // For each of the graph's.
  std::vector<Source> feeds;
  std::vector<int32_t> kept_outputs;
  std::map<int32_t, GroupPin> group_pins;

  // Equal only for equal options.
  std::string Key() const;
};

// The tensors that pass between parts are numbered as values. The first are the feeds of `graph`.
struct Layout {
  struct WeightFeed {
    int32_t feed;  // Of the part.
    int32_t call;
    int32_t weight;
  };

  struct Part {
    // Its first feeds are the job's own.
    std::shared_ptr<const Graph> graph;
    // The same with its weights as further outputs, so that they can be kept. Null if it has none.
    std::shared_ptr<const Graph> keeping;
    int32_t whole_call = kNone;  // Then the last node is that call, and the others are sources.
    std::vector<WeightFeed> weights;
    std::vector<int32_t> feed_values;
    std::vector<int32_t> output_values;
    // For each node: its number in the layout's graph, and whether it only stands in for that one.
    std::vector<int32_t> nodes;
    std::vector<bool> stand_ins;
    // For each of the job's kept outputs, if this part has them.
    std::vector<int32_t> kept_outputs;
  };

  // The job's nodes, and after them those of its models that run op by op.
  std::shared_ptr<const Graph> graph;
  std::vector<Part> parts;
  std::vector<int32_t> output_values;
  std::vector<int32_t> string_outputs;  // As in Plan.
  int32_t value_count = 0;
  std::map<int32_t, PinnedGroup> groups;
  std::map<int32_t, Port> aliases;  // The nodes that only rename a model's output.

  // Then its one part's graph is the layout's.
  bool is_ordinary() const { return graph->model_calls.empty(); }
};

absl::StatusOr<Layout> MakeLayout(const Graph& graph, const LayoutOptions& options);

}  // namespace gpuyard::server
