// Turns placed tasks into steps, and adds the copies between them.
#pragma once

#include <vector>

#include "server/placement/draft.h"
#include "server/placement/placer.h"

namespace gpuyard::server {

Draft FormStages(const Program& program, const Assignment& assignment, const PlanOptions& options,
                 const Machine& machine, std::vector<Report::Copy>& copies);

}  // namespace gpuyard::server
