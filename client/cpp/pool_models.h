#pragma once

#include "client/cpp/connection.h"
#include "client/cpp/graph_state.h"

namespace gpuyard::internal {

// Runs `send`, and again after uploading each of the graph's models that the server lacks.
absl::Status SendWithModels(Connection& connection, const GraphState& graph, const Call& call,
                            absl::FunctionRef<absl::Status()> send);

}  // namespace gpuyard::internal
