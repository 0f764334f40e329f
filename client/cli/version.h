#pragma once

#include <vector>

#include "gpuyard/status.h"

namespace gpuyard::cli {

// One for each version among the servers that is not this program's.
std::vector<Finding> VersionMismatches(const std::vector<ServerInfo>& servers);

}  // namespace gpuyard::cli
