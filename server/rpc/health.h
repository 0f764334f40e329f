#pragma once

#include "server/rpc/core.h"

namespace gpuyard::server {

// Whether each name of the standard health service is serving (docs/monitoring.md).
// Call it from an action.
std::vector<std::pair<std::string, bool>> CheckHealth(Core& core);

}  // namespace gpuyard::server
