#pragma once

#include "client/cpp/nodes.h"
#include "gpuyard/pool.h"

namespace gpuyard::internal {

// Sends the graph to one node now, and to any other with its first job there.
absl::StatusOr<PreparedGraph> PrepareGraph(const std::shared_ptr<Nodes>& nodes, const Call& call,
                                           const Graph& graph);

}  // namespace gpuyard::internal
