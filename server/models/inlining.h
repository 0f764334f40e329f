#pragma once

#include "server/graph/round.h"
#include "server/models/model.h"

namespace gpuyard::server {

// All that decides how a job's models are inlined, besides its graph.
struct InliningOptions {
  struct Call {
    std::shared_ptr<const ModelContent> content;
    ModelRun run;
  };

  std::vector<Call> calls;  // For each of the graph's.
  std::vector<int32_t> kept_outputs;

  // Equal only for equal options.
  std::string Key() const;
};

// A job's graph written out again, with the nodes of the models that run op by op after its own.
struct InlinedGraph {
  std::shared_ptr<const Graph> graph;
  std::vector<WeightFeed> weights;      // The graph's last feeds.
  std::vector<int32_t> string_outputs;  // As in Plan.
};

// The model's names for the inputs of a Model node that has been through InlineModels.
std::vector<std::string> InputNamesOf(const Node& call, const ModelContent& content);

absl::StatusOr<InlinedGraph> InlineModels(const Graph& graph, const InliningOptions& options);

}  // namespace gpuyard::server
