#pragma once

#include "server/monitor/findings.h"

namespace gpuyard::server {

// Leases that waste their GPUs, and GPUs that are idle while requests wait.
void FindWastedGpus(const StatusSources& sources, std::vector<Finding>& findings);

}  // namespace gpuyard::server
