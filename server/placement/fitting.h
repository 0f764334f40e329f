#pragma once

#include "server/placement/constraints.h"

namespace gpuyard::server {

// Plans a program's tasks as they are, within the memory that there is. If the fastest plan does
// not fit, it tries leaner orders, then more devices, and then those that others have taken.
absl::StatusOr<Plan> FitProgram(std::shared_ptr<const Program> program,
                                const Constraints& constraints, const PlanOptions& options,
                                const Machine& machine, const Situation& situation);

}  // namespace gpuyard::server
