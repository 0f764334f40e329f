// Keeps a lease whose processes the server cannot see, after the command that took it has gone.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <vector>

#include "client/cli/command_line.h"
#include "client/cli/lease_request.h"

namespace gpuyard::cli {

// Starts `gpuyard lease heartbeat` for `holders`, in a session of its own.
absl::Status StartHeartbeat(const Granted& granted, const std::vector<pid_t>& holders);

void AddLeaseHeartbeatCommand(Command lease);

}  // namespace gpuyard::cli
