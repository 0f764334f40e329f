#pragma once

#include "server/serving/served_model.h"

namespace gpuyard::server {

using OnPorts = std::function<void(absl::StatusOr<std::vector<OnnxPort>>)>;

// Finds the dtypes and shapes of a graph's outputs, by planning it for inputs of several sizes. A
// size is fixed if all the plans agree on it. If there is no plan, an output keeps the dtype that
// it has, and may have any shape.
// It fails for a graph that no number of rows suits. Use it only from the executor's actions.
void FindOutputPorts(JobService& jobs, ServedRef version, Caller caller, OnPorts on_ports);

}  // namespace gpuyard::server
