#pragma once

#include <vector>

#include "gpuyard/status.h"
#include "gpuyard/v1/status.pb.h"

namespace gpuyard::cli {

// One for each version among the servers that is not this program's.
std::vector<v1::Finding> VersionMismatches(const std::vector<ServerInfo>& servers);

}  // namespace gpuyard::cli
