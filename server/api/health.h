#pragma once

#include "server/api/parts.h"

namespace gpuyard::server {

// Whether each name of the standard health service is serving (docs/monitoring.md).
// Call it from an action.
std::vector<std::pair<std::string, bool>> CheckHealth(const Parts& parts);

}  // namespace gpuyard::server
