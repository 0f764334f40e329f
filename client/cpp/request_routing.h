// Sends a repeat of a detached job's request to the node that has the job (docs/cluster.md).
#pragma once

#include "client/cpp/nodes.h"

namespace gpuyard::internal {

// The node that knows `request_id`, or else `wanted`, or else the one that all clients would pick.
// It fails if none knows the id and some node does not answer.
absl::StatusOr<Task> RouteRequest(Nodes& nodes, const Call& call, const std::string& request_id,
                                  Task wanted);

}  // namespace gpuyard::internal
