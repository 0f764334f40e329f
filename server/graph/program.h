// A graph fitted to one job's shapes: the tasks that its outputs need.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/graph/graph.h"

namespace gpuyard::server {

// Makes one tensor. A node has one task, or several if it is too wide for one kernel.
struct Task {
  enum class Kind : uint8_t {
    kSource,  // A feed or a constant.
    kView,    // Its input's bytes.
    kKernel,
  };

  Kind kind = Kind::kSource;
  int32_t node = 0;
  std::vector<int32_t> inputs;
  TensorType type;
  int64_t bytes = 0;
  Kernel kernel;
  double flops = 0;
  double traffic_bytes = 0;  // Read and written.
};

struct Program {
  std::shared_ptr<const Graph> graph;
  std::vector<Task> tasks;            // Each after its inputs.
  std::vector<int32_t> task_of_node;  // kNone for a node that is not needed.
  std::vector<int32_t> outputs;       // A task for each of the graph's outputs.

  const Node& NodeOf(int32_t task) const { return graph->nodes[tasks[task].node]; }
};

// `feeds` has an entry for each of the graph's, empty where the job gave no tensor.
absl::StatusOr<Program> Specialize(std::shared_ptr<const Graph> graph,
                                   std::span<const std::optional<TensorType>> feeds);

}  // namespace gpuyard::server
