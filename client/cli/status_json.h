// What --json prints of the status that the client puts together itself. Scripts depend on these
// shapes: add fields, but never change one.
#pragma once

#include "client/cli/json.h"
#include "gpuyard/status.h"

namespace gpuyard::cli {

// Each is a list.
Json ServersJson(const std::vector<ServerInfo>& servers);
Json UsageJson(const std::vector<UserUsage>& usage);
Json FindingsJson(const std::vector<Finding>& findings);

}  // namespace gpuyard::cli
