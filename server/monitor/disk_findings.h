#pragma once

#include "server/monitor/findings.h"

namespace gpuyard::server {

// Says whose results and named tensors leave little room for others.
void FindFullDisks(const JobStore& jobs, const DiskBudget& tensors, const DiskBudget& models,
                   std::vector<Finding>& findings);

}  // namespace gpuyard::server
