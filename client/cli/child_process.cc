#include "client/cli/child_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "client/cli/lease_request.h"
#include "client/cli/processes.h"

namespace gpuyard::cli {

absl::StatusOr<pid_t> Spawn(SpawnOptions options) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  const std::array sources = {options.input, options.output, options.error};
  for (int fd = 0; fd < std::ssize(sources); ++fd) {
    sources[fd] < 0 ? posix_spawn_file_actions_addopen(&files, fd, "/dev/null", O_RDWR, 0)
                    : posix_spawn_file_actions_adddup2(&files, sources[fd], fd);
  }
  // A copy, since a descriptor that is duplicated onto itself may still close at exec.
  const UniqueFd passed(fcntl(options.passed, F_DUPFD_CLOEXEC, kPassedDescriptor + 1));
  if (passed.valid()) posix_spawn_file_actions_adddup2(&files, passed.get(), kPassedDescriptor);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           static_cast<int16_t>(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                                (options.own_session ? POSIX_SPAWN_SETSID : 0)));
  // If it came ignored, the kernel would discard the child's status.
  signal(SIGCHLD, SIG_DFL);

  const std::string& program = options.program.empty() ? options.words[0] : options.program;
  std::vector<char*> variables;
  if (options.environment.has_value()) variables = NullEnded(*options.environment);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, program.c_str(), &files, &attributes, NullEnded(options.words).data(),
                   variables.empty() ? environ : variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot start " + options.words[0]);
  return child;
}

int AwaitExit(pid_t child) {
  constexpr int kBySignal = 128;
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return EXIT_FAILURE;
  }
  return WIFSIGNALED(status) ? kBySignal + WTERMSIG(status) : WEXITSTATUS(status);
}

std::vector<std::string> EnvironmentWithoutLease() {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const std::string_view name = variable.substr(0, variable.find('='));
    if (name == "CUDA_VISIBLE_DEVICES" || name == kLeaseIdVariable || name == kLeaseKeyVariable) {
      continue;
    }
    variables.emplace_back(variable);
  }
  return variables;
}

}  // namespace gpuyard::cli
