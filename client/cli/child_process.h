// Starts helper programs. It is safe in a process that has threads.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace gpuyard::cli {

// The descriptor at which a child finds SpawnOptions::passed.
inline constexpr int kPassedDescriptor = 3;

struct SpawnOptions {
  std::vector<std::string> words;
  std::string program = {};  // The default is the first word, looked for in PATH.
  std::optional<std::vector<std::string>> environment = {};
  // Standard input, output and error are /dev/null unless they are given.
  int input = -1;
  int output = -1;
  int error = -1;
  int passed = -1;
  bool own_session = false;  // No signal from a terminal, such as SIGHUP at a logout, reaches it.
};

// The child has no blocked or ignored signals.
absl::StatusOr<pid_t> Spawn(SpawnOptions options);
// Gives its status as a shell would.
int AwaitExit(pid_t child);

// This process's environment, without the variables of a lease that it may have been given.
std::vector<std::string> EnvironmentWithoutLease();

}  // namespace gpuyard::cli
