#pragma once

#include "client/cpp/nodes.h"
#include "gpuyard/graph.h"

namespace gpuyard::internal {

// Runs and plans graphs for a caller who waits. The options' timeout and stop token are read from
// `call` instead. `report` may be null, or gets the report as the server sent it.
class RunClient {
 public:
  explicit RunClient(Nodes& nodes) : nodes_(nodes) {}

  absl::StatusOr<Result> Run(const Call& call, const Graph& graph, const Inputs& inputs,
                             const RunOptions& options, v1::Report* report = nullptr) const;
  absl::StatusOr<gpuyard::Plan> Plan(const Call& call, const Graph& graph, const Inputs& inputs,
                                     const RunOptions& options, v1::Report* report = nullptr) const;

 private:
  Nodes& nodes_;
};

}  // namespace gpuyard::internal
