// Slurm's own commands, which are the interface that stays the same across its versions.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "client/cpp/call.h"

namespace gpuyard::cli {

// As one word of a POSIX shell.
std::string ShellWord(std::string_view text);

// Gives what it printed, trimmed. Its complaints go to standard error. Slurm may yet act on a
// command that has timed out.
absl::StatusOr<std::string> RunSlurm(const std::vector<std::string>& words,
                                     const internal::Call& call);

struct Allocation {
  std::string state;  // Such as "PENDING" or "RUNNING". Empty once it has ended.
  std::string time_left;
  std::string detail;  // Its nodes, or why it waits.
};

// The name guards against an id that Slurm has given out again.
absl::StatusOr<Allocation> FindAllocation(const std::string& job_id, const std::string& job_name,
                                          const internal::Call& call);

// The host name or address at which Slurm itself reaches a node.
absl::StatusOr<std::string> NodeAddress(const std::string& node, const internal::Call& call);

}  // namespace gpuyard::cli
