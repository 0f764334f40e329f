#include "server/pool/spawn.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <future>
#include <thread>

#include "common/unique_fd.h"
#include "server/base/openmp_file.h"

namespace gpuyard::server {
namespace {

std::vector<std::string> Environment(const ProcessSpec& spec) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string variable = *entry;
    if (!spec.environment.contains(variable.substr(0, variable.find('=')))) {
      variables.push_back(std::move(variable));
    }
  }
  for (const auto& [name, value] : spec.environment) {
    if (value.has_value()) variables.push_back(absl::StrCat(name, "=", *value));
  }
  return variables;
}

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

}  // namespace

absl::StatusOr<pid_t> Spawn(const ProcessSpec& spec) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  };
  // Moved above the child's numbers first, so that placing one cannot overwrite another.
  std::vector<UniqueFd> moved;
  for (const auto& [theirs, ours] : spec.descriptors) {
    moved.emplace_back(fcntl(ours, F_DUPFD_CLOEXEC, spec.descriptors.rbegin()->first + 1));
    if (!moved.back().valid()) return absl::ErrnoToStatus(errno, "cannot pass a descriptor");
    posix_spawn_file_actions_adddup2(&actions, moved.back().get(), theirs);
  }
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // Slurm sends SIGTERM to every process of a job, and the server needs its workers to drain.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGTERM);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);

  std::vector<std::string> arguments = spec.arguments;
  std::vector<std::string> environment = Environment(spec);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, arguments[0].c_str(), &actions, &attributes,
                                Pointers(arguments).data(), Pointers(environment).data());
  if (error != 0) return absl::ErrnoToStatus(error, absl::StrCat("cannot start ", arguments[0]));
  return pid;
}

absl::StatusOr<pid_t> SpawnWatched(const std::function<absl::StatusOr<pid_t>()>& spawn,
                                   std::function<void(pid_t)> on_exit) {
  std::promise<absl::StatusOr<pid_t>> spawned;
  std::future<absl::StatusOr<pid_t>> result = spawned.get_future();
  std::thread([&spawn, on_exit = std::move(on_exit), spawned = std::move(spawned)]() mutable {
    const absl::StatusOr<pid_t> pid = spawn();
    spawned.set_value(pid);
    if (!pid.ok()) return;
    siginfo_t info{};
    while (waitid(P_PID, *pid, &info, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
    }
    on_exit(*pid);
  }).detach();
  return result.get();
}

ProcessEnding Reap(pid_t pid) {
  siginfo_t ended{};
  while (waitid(P_PID, pid, &ended, WEXITED | WNOWAIT) < 0 && errno == EINTR) {
  }
  RemoveOpenMpFile(pid);  // While the id is still the child's.
  waitpid(pid, nullptr, WNOHANG);
  const int number = ended.si_status;
  if (ended.si_code == CLD_EXITED) return {number, absl::StrCat("exited with status ", number)};
  return {.text = absl::StrCat("was killed by signal ", number, " (", strsignal(number), ")")};
}

}  // namespace gpuyard::server
