// What --json prints of status. Scripts depend on these shapes: add fields, but never change one.
#pragma once

#include "client/cli/json.h"
#include "gpuyard/device.h"
#include "gpuyard/status.h"

namespace gpuyard::cli {

// A reading that is unknown is null.
Json DevicesJson(const DeviceList& list);

// Each is a list.
Json JobsJson(const std::vector<JobInfo>& jobs);
Json ServersJson(const std::vector<ServerInfo>& servers);
Json UsageJson(const std::vector<UserUsage>& usage);
Json FindingsJson(const std::vector<Finding>& findings);

}  // namespace gpuyard::cli
