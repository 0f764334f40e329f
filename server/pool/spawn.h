#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace gpuyard::server {

struct ProcessSpec {
  std::vector<std::string> arguments;  // The first is the program's path.
  // Changes to our own environment. An empty optional unsets.
  std::map<std::string, std::optional<std::string>> environment;
  // The child's descriptors, and ours that they copy.
  std::map<int, int> descriptors;
};

// The child gets a process group of its own, so that a terminal's Ctrl-C reaches only the server.
// It inherits the calling thread's affinity, and a worker dies when that thread ends.
absl::StatusOr<pid_t> Spawn(const ProcessSpec& spec);

// Calls `spawn` on a thread that lasts as long as the child, and then `on_exit` there. The child is
// left for Reap, so that until then a signal to its id can reach no other process.
absl::StatusOr<pid_t> SpawnWatched(const std::function<absl::StatusOr<pid_t>()>& spawn,
                                   std::function<void(pid_t)> on_exit);

struct ProcessEnding {
  std::optional<int> exit_status;  // Empty if a signal ended it.
  std::string text;                // Such as "was killed by signal 9 (Killed)".
};

// Waits for a child.
ProcessEnding Reap(pid_t pid);

}  // namespace gpuyard::server
