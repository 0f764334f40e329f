// Turns placed tasks into steps, and adds the copies between them.
#pragma once

#include <vector>

#include "server/placement/draft.h"
#include "server/placement/placer.h"

namespace gpuyard::server {

enum class CopyOrder : uint8_t {
  kAhead,   // Large copies overlap kernels, and so cannot count on the places that those free.
  kInTurn,  // Every copy takes its turn among the kernels, which needs the least memory.
};

Draft FormStages(const Program& program, const Assignment& assignment, const PlanOptions& options,
                 const Machine& machine, std::vector<Report::Copy>& copies,
                 CopyOrder copy_order = CopyOrder::kAhead);

}  // namespace gpuyard::server
