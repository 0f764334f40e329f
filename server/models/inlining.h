#pragma once

#include "server/models/layout.h"

namespace gpuyard::server {

// A job's graph written out again, with the nodes of the models that run op by op after its own.
struct InlinedGraph {
  GraphDefinition definition;
  std::vector<int32_t> origins;  // For each node, the job's own that it came from.
  std::map<int32_t, PinnedGroup> groups;
  // A call and one of its weights, by the name of its node.
  absl::flat_hash_map<std::string, std::pair<int32_t, int32_t>> weights;
};

absl::StatusOr<InlinedGraph> InlineModels(const Graph& graph, const LayoutOptions& options);

}  // namespace gpuyard::server
