// What --json prints of the status that the client puts together itself. Scripts depend on these
// shapes: add fields, but never change one.
#pragma once

#include "client/cli/json.h"
#include "gpuyard/status.h"

namespace gpuyard::cli {

Json ServersJson(const std::vector<ServerInfo>& servers);

}  // namespace gpuyard::cli
