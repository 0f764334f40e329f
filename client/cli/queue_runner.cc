// `gpuyard queue runner`: one for each user who has commands. It tells the server that GPUs may be
// requested, and starts a supervisor for each command that has its GPUs and no supervisor. It keeps
// no state, so it can be killed at any moment.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "client/cli/child_process.h"
#include "client/cli/processes.h"
#include "client/cli/queue_session.h"
#include "client/cpp/lease_messages.h"
#include "client/cpp/messages.h"
#include "common/lease_processes.h"

namespace gpuyard::cli {
namespace {

constexpr Seconds kRunnerIdleTime(3);
constexpr Seconds kRunnerIdlePoll(0.1);
constexpr Seconds kRunnerOutagePoll(0.25);
constexpr Seconds kRunnerCallTimeout(20);
constexpr int kRunnerLockTries = 10;
constexpr Seconds kRunnerLockPause(0.02);

class Runner {
 public:
  explicit Runner(Spool spool) : spool_(std::move(spool)) {}

  absl::Status Run() {
    request_.set_spool(spool_.folder().string());
    RETURN_IF_ERROR(internal::SetProcess(getpid(), request_.mutable_runner()));
    for (;;) {
      {
        ASSIGN_OR_RETURN(const UniqueFd lock, Lock());
        if (!lock.valid()) return absl::OkStatus();
        RETURN_IF_ERROR(ServeUntilIdle());
      }
      // A `queue add` may have found the lock taken just before it was given up.
      const absl::StatusOr<v1::PollCommandsResponse> work = Poll();
      if (work.ok() && work->unfinished() == 0) return absl::OkStatus();
    }
  }

 private:
  // The other commands take the lock for a moment, to see whether there is a runner.
  absl::StatusOr<UniqueFd> Lock() const {
    for (int tries = 1;; ++tries) {
      absl::StatusOr<UniqueFd> lock = spool_.TryLockRunner();
      if (!lock.ok() || lock->valid() || tries == kRunnerLockTries) return lock;
      std::this_thread::sleep_for(kRunnerLockPause);
    }
  }

  absl::Status ServeUntilIdle() {
    auto heard_at = internal::Clock::now();
    auto busy_at = heard_at;
    for (;;) {
      while (waitpid(-1, nullptr, WNOHANG) > 0) {
      }
      const absl::StatusOr<v1::PollCommandsResponse> work = Poll();
      const auto now = internal::Clock::now();
      if (!work.ok()) {
        if (absl::IsNotFound(work.status()) || now - heard_at > kLongestQueueOutage) {
          return work.status();
        }
        Report(work.status());
        std::this_thread::sleep_for(kRunnerOutagePoll);
        continue;
      }
      heard_at = now;
      for (const v1::QueuedCommand& command : work->commands()) Report(Supervise(command));
      if (spool_.ClaimPruning()) Report(Prune());
      if (work->unfinished() > 0) {
        busy_at = now;
      } else if (now - busy_at >= kRunnerIdleTime) {
        return absl::OkStatus();
      } else {
        std::this_thread::sleep_for(kRunnerIdlePoll);
      }
    }
  }

  absl::StatusOr<v1::PollCommandsResponse> Poll() {
    if (!session_.has_value() || !spool_.Exists()) {
      ASSIGN_OR_RETURN(session_, QueueSession::Reach(spool_));
    }
    v1::PollCommandsResponse work;
    absl::Status status =
        session_->nodes->at(0).SendOnce(internal::Call(kRunnerCallTimeout, {}), request_, &work);
    if (status.ok() && work.queue_id() != spool_.queue_id()) {
      status = absl::UnavailableError("the server has changed");
    }
    if (!status.ok()) {
      session_.reset();
      return status;
    }
    request_.set_version(work.version());
    return work;
  }

  // The supervisor inherits the lock, so there is no moment at which a second one could start.
  absl::Status Supervise(const v1::QueuedCommand& command) const {
    const absl::StatusOr<UniqueFd> lock = spool_.TryLockEntry(command.spool_entry());
    if (!lock.ok())
      return command.state() == "waiting" ? Fail(command, lock.status()) : lock.status();
    if (!lock->valid()) return absl::OkStatus();
    std::vector<std::string> words = {"gpuyard",
                                      "queue",
                                      "supervise",
                                      spool_.queue_id(),
                                      absl::StrCat(command.id()),
                                      command.spool_entry()};
    if (command.has_time_limit()) {
      const Seconds limit = std::max(internal::ToSeconds(command.time_limit()), Seconds(0.001));
      words.push_back(absl::StrFormat("--for=%.3f", limit.count()));
    }
    return Spawn({.words = std::move(words),
                  .program = "/proc/self/exe",
                  .error = STDERR_FILENO,
                  .passed = lock->get(),
                  .own_session = true})
        .status();
  }

  // Otherwise the command would be granted GPUs again and again, and never use them.
  absl::Status Fail(const v1::QueuedCommand& command, const absl::Status& cause) const {
    v1::FinishCommandRequest end;
    end.set_id(command.id());
    end.set_state("failed");
    end.set_state_cause("it was not started, since its user's spool cannot be written");
    v1::FinishCommandResponse response;
    RETURN_IF_ERROR(
        session_->nodes->at(0).Send(internal::Call(kRunnerCallTimeout, {}), end, &response));
    return cause;
  }

  absl::Status Prune() const {
    const internal::Call call(kRunnerCallTimeout, {});
    const internal::CommandClient client(*session_->nodes);
    ASSIGN_OR_RETURN(const v1::GetQueueResponse queue, client.GetQueue(call));
    ASSIGN_OR_RETURN(const auto kept, client.List(call, CommandFilter(queue.user(), {})));
    // Without its session the runner would not be told which entries are in use.
    const auto is_named = [](const v1::QueuedCommand& it) { return !it.spool_entry().empty(); };
    if (queue.local() && std::ranges::all_of(kept, is_named)) spool_.Prune(kept);
    return absl::OkStatus();
  }

  // A lasting trouble is logged once.
  void Report(const absl::Status& status) {
    if (status.ok() || status == std::exchange(last_trouble_, status)) return;
    Say(absl::FormatTime("%Y-%m-%d %H:%M:%S", absl::Now(), absl::LocalTimeZone()),
        status.message());
  }

  const Spool spool_;
  std::optional<Session> session_;
  v1::PollCommandsRequest request_;
  absl::Status last_trouble_;
};

absl::Status RunRunner(const std::string& queue_id) {
  prctl(PR_SET_NAME, kRunnerName);
  CloseDescriptorsExcept({STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
  // It should keep no file system from being unmounted.
  if (chdir("/") != 0) return absl::ErrnoToStatus(errno, "cannot leave the current folder");
  ASSIGN_OR_RETURN(Spool spool, Spool::Open(queue_id));
  return Runner(std::move(spool)).Run();
}

}  // namespace

void AddQueueRunnerCommand(Command queue) {
  auto& queue_id = queue.Keep<std::string>();
  queue
      .Add("runner", "Start your commands when their turns come; the other commands start this",
           [&queue_id](const CommonFlags& /*common*/) { return RunRunner(queue_id); })
      .Text("QUEUE", "", queue_id, "The id of the server's queue")
      .Required();
}

}  // namespace gpuyard::cli
