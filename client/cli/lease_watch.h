// `gpuyard lease watch`: a helper that stays behind as the lease's user. It tells the server which
// processes were given the lease, and so also is the heartbeat of a holder that the server cannot
// see.
#pragma once

#include <absl/status/status.h>
#include <sys/types.h>

#include <string>
#include <vector>

#include "client/cli/command_line.h"
#include "client/cpp/call.h"

namespace gpuyard::cli {

struct WatchOptions {
  std::vector<pid_t> holders = {};  // Empty for a reservation.
  bool of_shell = false;
  std::vector<std::string> numbers = {};  // If its GPUs were handed out by number.
};

// Returns once the watcher has reported to the server, or else at the call's deadline, after which
// the watcher goes on trying. It does nothing for a server on another machine. Call it before any
// process is given the lease.
absl::Status StartWatcher(const Lease& lease, const WatchOptions& options,
                          const internal::Call& call);

void AddLeaseWatchCommand(Command lease);

}  // namespace gpuyard::cli
