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

// What the server does for `replace_finished`, where it cannot see the shell: releases those of its
// leases since whose grant it has started no child that still lives.
void ReleaseFinishedUnseen(const Pool& pool, pid_t shell, const std::stop_token& stop);

void AddLeaseHeartbeatCommand(Command lease);

}  // namespace gpuyard::cli
