#pragma once

#include "server/placement/constraints.h"

namespace gpuyard::server {

// Like FitProgram, but it splits large products over several devices if that is predicted to be
// clearly faster, or is the only way to fit. The plan then has a program of its own.
absl::StatusOr<Plan> FitOrSplit(const std::shared_ptr<const Program>& program,
                                const Constraints& constraints, const PlanOptions& options,
                                const Machine& machine, const Situation& situation);

}  // namespace gpuyard::server
