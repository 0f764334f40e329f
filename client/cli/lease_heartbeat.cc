#include "client/cli/lease_heartbeat.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "client/cli/processes.h"
#include "client/cli/session.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

constexpr Seconds kHolderPoll(1);

struct HeartbeatFlags {
  std::string id;
  std::vector<std::string> pids;
};

bool AnyProcessHasVariable(const std::string& variable) {
  return std::ranges::any_of(AllProcesses(), [&](pid_t pid) {
    return std::ranges::count(ProcessWords(pid, "environ"), variable) > 0;
  });
}

std::string HolderFlag(pid_t holder) { return absl::StrCat("--pid=", holder); }

std::optional<ProcessStatus> FindHeartbeat(const std::string& id, pid_t holder) {
  for (const pid_t pid : AllProcesses()) {
    const std::vector<std::string> words = ProcessWords(pid, "cmdline");
    if (std::ranges::count(words, id) > 0 && words.back() == HolderFlag(holder) &&
        ProcessLink(pid, "ns/pid") == ProcessLink(holder, "ns/pid")) {
      return ReadProcessStatus(pid);
    }
  }
  return std::nullopt;
}

absl::Status SendHeartbeats(const CommonFlags& common, const HeartbeatFlags& flags) {
  RETURN_IF_ERROR(RefuseLocal(common, "lease heartbeat"));
  CloseDescriptorsExcept({STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
  std::vector<ProcessIdentity> holders;
  for (const std::string& word : flags.pids) {
    pid_t pid = 0;
    if (!absl::SimpleAtoi(word, &pid)) {
      return InvalidArgument("INVALID_REQUEST", Quote(word) + " is not a process id");
    }
    if (absl::StatusOr<ProcessIdentity> holder = IdentifyProcess(pid); holder.ok()) {
      holders.push_back(*std::move(holder));
    }
  }
  const auto lives = [](const ProcessIdentity& holder) {
    return IdentifyProcess(holder.pid).value_or(ProcessIdentity()) == holder;
  };

  const LeaseCallOptions options{.key = LeaseKey(""), .timeout = common.timeout};
  absl::StatusOr<Pool> pool = OpenPool(common);
  Seconds pause = kHolderPoll;
  // The variable finds a command's descendants, also those that have lost their parents.
  while (std::ranges::any_of(holders, lives) ||
         AnyProcessHasVariable(absl::StrCat(kLeaseIdVariable, "=", flags.id))) {
    if (!pool.ok()) pool = OpenPool(common);
    const absl::StatusOr<LeaseInfo> lease =
        pool.ok() ? pool->RenewLease(flags.id, std::nullopt, options) : pool.status();
    if (absl::IsNotFound(lease.status()) || absl::IsPermissionDenied(lease.status())) {
      return lease.status();
    }
    if (lease.ok()) pause = std::min(kHolderPoll, lease->heartbeat.value_or(kHolderPoll));
    std::this_thread::sleep_for(pause);
  }
  return pool.ok() ? pool->ReleaseLease(flags.id, options).status() : pool.status();
}

}  // namespace

absl::Status StartHeartbeat(const Granted& granted, const std::vector<pid_t>& holders) {
  std::vector<std::string> words = {"gpuyard",          "lease",     "heartbeat",
                                    granted.lease.id(), "--address", granted.pool.address()};
  for (const pid_t holder : holders) words.push_back(HolderFlag(holder));
  // Anyone can read a command line, so the key goes here. The first of two values counts.
  std::vector<std::string> variables = {absl::StrCat(kLeaseKeyVariable, "=", granted.lease.key())};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    // It must not count as a user of another lease, or of these GPUs.
    const std::string_view text = *variable;
    if (!text.starts_with(kLeaseIdVariable) && !text.starts_with("CUDA_VISIBLE_DEVICES")) {
      variables.emplace_back(text);
    }
  }

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&files, fd, "/dev/null", O_RDWR, 0);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, "/proc/self/exe", &files, &attributes,
                                NullEnded(words).data(), NullEnded(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot start the lease's heartbeat");
  return absl::OkStatus();
}

void ReleaseFinishedUnseen(const Pool& pool, pid_t shell, const std::stop_token& stop) {
  const absl::StatusOr<std::vector<LeaseInfo>> leases = pool.Leases({.stop = stop});
  if (!leases.ok()) return;
  for (const LeaseInfo& lease : *leases) {
    if (!lease.heartbeat || lease.holder_pid != shell) continue;
    const std::optional<ProcessStatus> heartbeat = FindHeartbeat(lease.id, shell);
    if (!heartbeat) continue;
    const std::vector<ProcessStatus> ancestors = Ancestors();
    const auto is_job = [&](const ProcessStatus& child) {
      return child.start_time >= heartbeat->start_time && child.pid != heartbeat->pid &&
             child.pid != getpid() &&
             std::ranges::count(ancestors, child.pid, &ProcessStatus::pid) == 0;
    };
    if (std::ranges::any_of(LiveChildren(shell), is_job)) continue;
    pool.ReleaseLease(lease.id, {.stop = stop}).IgnoreError();
  }
}

void AddLeaseHeartbeatCommand(Command lease) {
  auto& flags = lease.Keep<HeartbeatFlags>();
  const Command heartbeat =
      lease.Add("heartbeat", "Renew a lease while its processes live; run and free-gpu start this",
                [&flags](const CommonFlags& common) { return SendHeartbeats(common, flags); });
  heartbeat.Text("ID", "", flags.id, "The lease").Required();
  heartbeat.List("--pid", "PID", flags.pids, "A process that holds it; give it once for each")
      .Required();
}

}  // namespace gpuyard::cli
