#include "client/cli/lease_watch.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ctime>
#include <thread>

#include "client/cli/lease_heirs.h"
#include "client/cli/lease_request.h"
#include "client/cli/processes.h"
#include "client/cpp/lease_reporter.h"
#include "common/lease_processes.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

// A program such as tmux starts a job a moment after the command that asked for it has ended.
constexpr std::chrono::milliseconds kLaunchDelay(500);
constexpr std::chrono::milliseconds kLaunchPoll(50);
constexpr std::chrono::milliseconds kOutagePoll(500);
// A reservation has no holder whose end would tell the watcher to stop waiting for its server.
constexpr std::chrono::minutes kLongestIdleOutage(1);

struct WatchFlags {
  std::string id;
  std::vector<std::string> pids;
  bool of_shell = false;
  std::vector<std::string> numbers;
};

// In the unit of a process's start time.
uint64_t TicksSinceBootAt(std::chrono::system_clock::time_point time) {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  const Seconds since_boot = std::chrono::seconds(now.tv_sec) +
                             std::chrono::nanoseconds(now.tv_nsec) -
                             (std::chrono::system_clock::now() - time);
  return static_cast<uint64_t>(std::max(0.0, since_boot.count()) *
                               static_cast<double>(sysconf(_SC_CLK_TCK)));
}

class LeaseWatcher {
 public:
  LeaseWatcher(const std::string& address, const HeirFinder::Origin& origin, bool has_holder)
      : reporter_(address, origin.lease_id, LeaseKey("")),
        finder_(origin),
        has_holder_(has_holder),
        of_shell_(origin.of_shell) {}

  // Sends what the last search found. Fails only if the server refuses.
  absl::Status Report(const internal::Call& call, bool last = false) {
    absl::StatusOr<internal::ReportAnswer> answer = reporter_.Send(
        {.processes = heirs_, .look = look_, .used = finder_.used(), .last = last}, call);
    if (absl::IsNotFound(answer.status()) || absl::IsPermissionDenied(answer.status()) ||
        absl::IsInvalidArgument(answer.status()) || absl::IsFailedPrecondition(answer.status())) {
      return answer.status();
    }
    const uint64_t look = answer.ok() ? answer->look : 0;
    decision_waits_ = look_ != 0 && look != look_;
    look_ = look;
    if (!answer.ok()) return absl::OkStatus();
    last_answer_ = std::chrono::steady_clock::now();
    grant_.uuids.clear();
    for (const LeasedGpu& gpu : answer->lease.gpus) grant_.uuids.push_back(gpu.uuid);
    grant_.server_sees_holder = !answer->lease.heartbeat.has_value();
    if (answer->superseded_time.has_value() && !grant_.superseded.has_value()) {
      grant_.superseded = TicksSinceBootAt(*answer->superseded_time);
    }
    return absl::OkStatus();
  }

  absl::Status Run() {
    for (Search(); !heirs_.empty() || HolderRemains(); Search()) {
      RETURN_IF_ERROR(Report(internal::Call()));
      // The server sets the pace while it answers.
      if (look_ == 0) std::this_thread::sleep_for(kOutagePoll);
    }
    RETURN_IF_ERROR(Report(internal::Call(), /*last=*/true));
    return grant_.server_sees_holder ? absl::OkStatus() : reporter_.Release();
  }

 private:
  void Search() {
    const bool had_heirs = !heirs_.empty();
    heirs_ = finder_.Find(grant_);
    const bool orphaned = has_holder_ && !finder_.holder_lives();
    const bool may_end_lease = had_heirs || decision_waits_ || orphaned;
    const bool job_may_start =
        finder_.multiplexer_runs() || (of_shell_ && orphaned && !finder_.used());
    if (!may_end_lease || !job_may_start) return;
    const auto limit = std::chrono::steady_clock::now() + kLaunchDelay;
    while (heirs_.empty() && std::chrono::steady_clock::now() < limit) {
      std::this_thread::sleep_for(kLaunchPoll);
      heirs_ = finder_.Find(grant_);
    }
  }

  bool HolderRemains() const {
    if (has_holder_) return finder_.holder_lives();
    return std::chrono::steady_clock::now() - last_answer_ < kLongestIdleOutage;
  }

  internal::LeaseReporter reporter_;
  HeirFinder finder_;
  const bool has_holder_;
  const bool of_shell_;
  HeirFinder::Grant grant_;
  std::vector<ProcessStatus> heirs_;
  uint64_t look_ = 0;
  bool decision_waits_ = false;
  std::chrono::steady_clock::time_point last_answer_ = std::chrono::steady_clock::now();
};

absl::StatusOr<HeirFinder::Origin> ReadOrigin(const WatchFlags& flags) {
  const std::optional<ProcessStatus> self = ReadProcessStatus(getpid());
  if (!self.has_value()) return absl::FailedPreconditionError("a lease's watcher needs /proc");
  HeirFinder::Origin origin{.lease_id = flags.id,
                            .starter = *self,
                            .session = getsid(0),
                            .holders = {},
                            .of_shell = flags.of_shell,
                            .numbers = flags.numbers};
  for (const std::string& word : flags.pids) {
    pid_t pid = 0;
    if (!absl::SimpleAtoi(word, &pid)) {
      return InvalidArgument("INVALID_REQUEST", Quote(word) + " is not a process id");
    }
    if (std::optional<ProcessStatus> holder = ReadProcessStatus(pid)) {
      origin.holders.push_back(*std::move(holder));
    }
  }
  return origin;
}

// The first process exits once its child has reported, and the child stays in a session of its own.
Outcome WatchLease(const CommonFlags& common, const WatchFlags& flags) {
  RETURN_IF_ERROR(RefuseLocal(common, "lease watch"));
  prctl(PR_SET_NAME, kWatcherName);
  CloseDescriptorsExcept({STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
  ASSIGN_OR_RETURN(const HeirFinder::Origin origin, ReadOrigin(flags));
  ASSIGN_OR_RETURN(const Fork fork, ForkWithSocket());
  char ready = 1;
  if (fork.child != 0) {
    return Outcome(recv(fork.socket.get(), &ready, 1, 0) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  setsid();
  LeaseWatcher watcher(common.address, origin, !flags.pids.empty());
  RETURN_IF_ERROR(watcher.Report(internal::Call(common.timeout, {})));
  const UniqueFd nowhere(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(nowhere.get(), fd);
  send(fork.socket.get(), &ready, 1, MSG_NOSIGNAL);
  return watcher.Run();
}

}  // namespace

absl::Status StartWatcher(const Lease& lease, const WatchOptions& options,
                          const internal::Call& call) {
  const std::optional<std::string> address = internal::LocalAddressOf(lease);
  if (!address.has_value()) return absl::OkStatus();
  std::vector<std::string> words = {"gpuyard", "lease", "watch", lease.id(), "--address", *address};
  for (const pid_t holder : options.holders) words.push_back(absl::StrCat("--pid=", holder));
  if (options.of_shell) words.emplace_back("--shell");
  for (const std::string& number : options.numbers) words.push_back("--number=" + number);
  if (call.deadline().has_value()) {
    const Seconds left = std::max(call.remaining(), internal::kPartingTime);
    words.push_back(absl::StrFormat("--timeout=%.3f", left.count()));
  }
  // Anyone can read a command line, so the key goes here. The first of two values counts.
  std::vector<std::string> variables = {absl::StrCat(kLeaseKeyVariable, "=", lease.key())};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    variables.emplace_back(*variable);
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
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, "/proc/self/exe", &files, &attributes,
                                NullEnded(words).data(), NullEnded(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot start the lease's watcher");
  int status = 0;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  if (status == 0) return absl::OkStatus();
  return MakeError(absl::StatusCode::kAborted, "WATCHER_FAILED",
                   absl::StrCat("the watcher of lease ", lease.id(),
                                " did not start, as when the lease has already ended; try again"),
                   {{"lease", lease.id()}});
}

void AddLeaseWatchCommand(Command lease) {
  auto& flags = lease.Keep<WatchFlags>();
  const Command watch =
      lease.Add("watch", "Report the processes that were given a lease; the clients start this",
                [&flags](const CommonFlags& common) { return WatchLease(common, flags); });
  watch.Text("ID", "", flags.id, "The lease").Required();
  watch.List("--pid", "PID", flags.pids, "A process that holds it; give it once for each");
  watch.Switch("--shell", flags.of_shell, "The holder is a shell, whose subshells count too");
  watch.List("--number", "N", flags.numbers, "A GPU was handed out by this number; once for each");
}

}  // namespace gpuyard::cli
