// What placing a whole model takes, beyond placing any other task.
#pragma once

#include "server/placement/constraints.h"

namespace gpuyard::server {

// Keeps each call's group to the devices that can run it, and each group that an earlier round has
// placed to that device.
void NarrowForCalls(const Graph& graph, const PlanOptions& options, const Machine& machine,
                    Constraints& constraints);

// Adds the memory of new replicas to a plan that has its buffers.
void ReserveReplicas(const PlanOptions& options, const Machine& machine, const Situation& situation,
                     Plan& plan);

// Completes a report. `no_gpu_cause` is why the plan's unpinned work got no GPU, if it got none.
void ExplainCalls(const Program& program, const Constraints& constraints,
                  const std::string& no_gpu_cause, Report& report);

}  // namespace gpuyard::server
