#pragma once

#include "server/placement/placer.h"

namespace gpuyard::server {

// Writes the report's reason for each node, its warnings and its shortcuts.
void Explain(const Program& program, const Constraints& constraints, const Assignment& assignment,
             const PlanOptions& options, const Machine& machine, const Situation& situation,
             Report& report);

}  // namespace gpuyard::server
