// `gpuyard queue supervise`: runs one queued command on its lease, and reports how it ended. If an
// earlier supervisor has already started the command, this one only finds out what became of it.

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <google/protobuf/util/time_util.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "client/cli/child_process.h"
#include "client/cli/command_stopper.h"
#include "client/cli/lease_request.h"
#include "client/cli/lease_watch.h"
#include "client/cli/processes.h"
#include "client/cli/queue_session.h"
#include "client/cpp/access.h"
#include "client/cpp/held_lease.h"
#include "client/cpp/lease_messages.h"
#include "client/cpp/messages.h"
#include "client/cpp/terminal_text.h"
#include "common/lease_processes.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

constexpr Seconds kSupervisorCallTimeout(10);
constexpr Seconds kCancelWait(30);
constexpr Seconds kSupervisorPause(0.25);
constexpr Seconds kOrphanExitTime(10);
constexpr size_t kMaxGrantBytes = size_t{64} << 10;

struct SupervisorFlags {
  std::string queue_id;
  std::string id;
  std::string entry;
  std::optional<Seconds> time_limit;
};

void SayInLog(std::string_view message) { Say("gpuyard", message); }

// Others can read a cause, so it must never quote the command or its folder.
v1::FinishCommandRequest EndOf(const char* state, std::string_view cause,
                               std::optional<int> exit_status = {}) {
  v1::FinishCommandRequest end;
  end.set_state(state);
  end.set_state_cause(internal::Printable(cause));
  if (exit_status.has_value()) end.set_exit_status(*exit_status);
  *end.mutable_end_time() = google::protobuf::util::TimeUtil::GetCurrentTime();
  return end;
}

// The lease's variables come in one message, so the command gets all of them or never starts.
[[noreturn]] void BecomeCommand(int gate, CommandBatch& batch, const std::filesystem::path& log) {
  close(kPassedDescriptor);
  // In a group of its own, a script's `kill 0` spares the supervisor.
  setpgid(0, 0);
  std::string message(kMaxGrantBytes, '\0');
  const ssize_t size = recv(gate, message.data(), message.size(), 0);
  if (size <= 0) _exit(EXIT_FAILURE);
  const int output = open(log.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) dup2(output, fd);
  std::vector<char*> variables = NullEnded(batch.environment);
  environ = variables.data();
  for (char* variable = message.data(); variable < message.data() + size;
       variable += std::strlen(variable) + 1) {
    putenv(variable);
  }
  umask(batch.umask);
  std::vector<std::string>& words = batch.commands[0].words;
  const bool entered = chdir(batch.folder.c_str()) == 0;
  if (entered) execvp(words[0].c_str(), NullEnded(words).data());
  const int error = errno;
  SayInLog(absl::StrCat(entered ? "cannot run " : "cannot enter ",
                        Quote(entered ? words[0] : batch.folder), ": ", std::strerror(error)));
  _exit(entered && error == ENOENT ? 127 : 126);
}

class Supervisor {
 public:
  Supervisor(Spool spool, int64_t id, const SupervisorFlags& flags)
      : spool_(std::move(spool)), id_(id), entry_(flags.entry), time_limit_(flags.time_limit) {}

  absl::Status Run() {
    ASSIGN_OR_RETURN(const std::optional<StartedCommand> started, spool_.Started(entry_));
    if (started.has_value()) {
      const std::optional<v1::FinishCommandRequest> ended = spool_.Ended(entry_);
      return Report(ended.has_value() ? *ended : Remember(Adopt(*started)));
    }
    absl::StatusOr<CommandBatch> batch = spool_.Read({&entry_, 1});
    if (absl::IsNotFound(batch.status())) return Report(EndOf("failed", batch.status().message()));
    RETURN_IF_ERROR(batch.status());
    // Before any thread starts.
    ASSIGN_OR_RETURN(Fork child, ForkWithSocket());
    if (child.child == 0) BecomeCommand(child.socket.get(), *batch, spool_.LogOf(id_));
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    absl::StatusOr<v1::FinishCommandRequest> end = Execute(child, batch->numbers);
    if (end.ok()) return Report(*end);
    // The child leaves when its socket closes, having run nothing.
    child.socket = UniqueFd();
    Say("warning",
        absl::StrCat("command ", id_, " waits for another turn: ", end.status().message()));
    return Report(EndOf("waiting", ""));
  }

 private:
  // An error means that the command has not started, and may have better luck next time.
  absl::StatusOr<v1::FinishCommandRequest> Execute(Fork& child, bool numbers) {
    ASSIGN_OR_RETURN(const Session session, QueueSession::Reach(spool_));
    const internal::Call call(kSupervisorCallTimeout, {});
    CommandStopper stopper({.time_limit = time_limit_, .say = SayInLog});
    ASSIGN_OR_RETURN(const Lease lease, TakeLease(session, call, stopper));
    // From here on the lease outlives this process, should that be killed.
    RETURN_IF_ERROR(lease.Follow(child.child, {.timeout = kSupervisorCallTimeout}));
    RETURN_IF_ERROR(StartWatcher(lease, {.holders = {getpid(), child.child}}, call));
    const absl::StatusOr<std::string> variables = VariablesOf(session, call, lease, numbers);
    if (ErrorReason(variables.status()) == "NO_GPU_NUMBERS") {
      return EndOf("failed", absl::StrCat("it was not started: ", variables.status().message()));
    }
    RETURN_IF_ERROR(variables.status());
    ASSIGN_OR_RETURN(const ProcessIdentity process, IdentifyProcess(child.child));
    absl::Status marked = OpenLog();
    if (marked.ok()) marked = spool_.MarkStarted(entry_, process);
    if (!marked.ok()) {
      return EndOf("failed", absl::StrCat("it was not started, since its user's spool cannot be "
                                          "written: ",
                                          marked.message()));
    }

    // If this fails the child is dead, and its status says of what.
    send(child.socket.get(), variables->data(), variables->size(), MSG_NOSIGNAL);
    stopper.Start(lease);
    const std::jthread listener =
        OnCancel([&stopper](const std::string& cause) { stopper.Stop(cause); });
    int status = 0;
    // The command's orphans become children of this process too.
    while (waitpid(-1, &status, 0) != child.child) {
    }
    // Nothing else would hold what the command has left behind to the limit.
    while (time_limit_.has_value() && stopper.CommandLives() && !stopper.IsStopping()) {
      std::this_thread::sleep_for(kSupervisorPause);
      while (waitpid(-1, nullptr, WNOHANG) > 0) {
      }
    }
    v1::FinishCommandRequest end = Remember(Judge(status, stopper.Finish()));
    PartWith(lease);
    return end;
  }

  absl::StatusOr<Lease> TakeLease(const Session& session, const internal::Call& call,
                                  CommandStopper& stopper) const {
    v1::StartCommandRequest request;
    request.set_id(id_);
    RETURN_IF_ERROR(internal::SetProcess(getpid(), request.mutable_supervisor()));
    v1::StartCommandResponse response;
    internal::Connection& server = session.nodes->at(0);
    RETURN_IF_ERROR(server.Send(call, request, &response));
    const auto lease = std::make_shared<internal::HeldLease>(server.shared_from_this(),
                                                             response.lease(), /*is_here=*/true);
    lease->Keep(
        [&stopper](const LeaseNotice& notice) {
          stopper.Hear(notice);
          if (notice.kind == "lost") {
            Say("gpuyard: LEASE LOST",
                notice.message + ". The command goes on, but its GPUs may be given to others.");
          } else if (notice.kind != "stop") {
            Say("gpuyard: warning", notice.message);
          }
        },
        std::nullopt);
    return internal::Access::Wrap<Lease>(lease);
  }

  absl::StatusOr<std::string> VariablesOf(const Session& session, const internal::Call& call,
                                          const Lease& lease, bool numbers) const {
    std::vector<std::string> variables = {"CUDA_VISIBLE_DEVICES=" + lease.visible_devices()};
    if (numbers) {
      std::vector<std::string> uuids;
      for (const LeasedGpu& gpu : lease.gpus()) uuids.push_back(gpu.uuid);
      ASSIGN_OR_RETURN(const internal::GpuNumbers table, session.leases().Numbers(call));
      ASSIGN_OR_RETURN(variables, table.Environment(uuids));
    }
    variables.push_back(absl::StrCat(kLeaseIdVariable, "=", lease.id()));
    variables.push_back(absl::StrCat("GPUYARD_COMMAND_ID=", id_));
    std::string message;
    for (const std::string& variable : variables) message += variable + '\0';
    return message;
  }

  // From here on, this process's warnings go to the command's log.
  absl::Status OpenLog() const {
    const UniqueFd log(
        open(spool_.LogOf(id_).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
    if (log.valid() && dup2(log.get(), STDERR_FILENO) >= 0) return absl::OkStatus();
    return absl::ErrnoToStatus(errno, "cannot open its log");
  }

  static v1::FinishCommandRequest Judge(int status,
                                        const std::optional<CommandStopper::Stopped>& stopped) {
    if (stopped.has_value()) {
      const bool cancelled = stopped->exit_status == CommandStopper::kExitAsked;
      return EndOf(cancelled ? "cancelled" : "stopped", stopped->cause, stopped->exit_status);
    }
    if (WIFSIGNALED(status)) {
      const int number = WTERMSIG(status);
      return EndOf("failed", absl::StrCat("signal ", number, " ended it (", strsignal(number), ")"),
                   128 + number);
    }
    return EndOf(WEXITSTATUS(status) == 0 ? "succeeded" : "failed", "", WEXITSTATUS(status));
  }

  // If the command has left processes behind, the lease's watcher keeps the lease for them.
  static void PartWith(const Lease& lease) {
    constexpr Seconds kPatience(3);
    bool has_orphans = false;
    bool answers = true;
    for (const ProcessStatus& child : LiveChildren(getpid())) {
      if (IsBackgroundService(child.name)) continue;
      has_orphans = true;
      answers =
          answers && !absl::IsDeadlineExceeded(lease.Follow(child.pid, {.timeout = kPatience}));
    }
    if (has_orphans) {
      SayInLog(absl::StrCat("the command has left processes running, so lease ", lease.id(),
                            " lasts until they end"));
    } else {
      lease.Release({.timeout = kPatience}).IgnoreError();
    }
    lease.Detach();
  }

  // Only its parent could have learnt the command's exit status. But its work is worth more than
  // that status, so it runs on, and can still be cancelled or reach its time limit.
  v1::FinishCommandRequest Adopt(const StartedCommand& started) const {
    const pid_t group = started.process.pid;
    const auto lives = [&] {
      const absl::StatusOr<ProcessIdentity> now = IdentifyProcess(group);
      return now.ok() && *now == started.process;
    };
    if (started.process.boot_id != BootId()) return EndOf("interrupted", "the machine restarted");
    std::atomic<bool> cancelled = false;
    const std::jthread listener = OnCancel([&cancelled](const std::string&) { cancelled = true; });
    for (; lives(); std::this_thread::sleep_for(kSupervisorPause)) {
      const bool is_late =
          time_limit_.has_value() && std::chrono::system_clock::now() - started.time > *time_limit_;
      if (!is_late && !cancelled) continue;
      killpg(group, SIGTERM);
      killpg(group, SIGCONT);
      const auto limit = internal::After(kOrphanExitTime);
      while (lives() && internal::Clock::now() < limit)
        std::this_thread::sleep_for(kSupervisorPause);
      killpg(group, SIGKILL);
      return is_late ? EndOf("stopped", "it reached its time limit", CommandStopper::kExitTimeLimit)
                     : EndOf("cancelled", "it was cancelled", CommandStopper::kExitAsked);
    }
    return EndOf("interrupted", "its supervisor was killed, so how it ended is unknown");
  }

  // Calls `stop` on another thread, with the cause.
  std::jthread OnCancel(std::function<void(const std::string&)> stop) const {
    return std::jthread([this, stop = std::move(stop)](const std::stop_token& done) {
      v1::GetCommandRequest request;
      request.set_id(id_);
      request.set_until_cancelled(true);
      internal::SetDuration(kCancelWait, request.mutable_wait());
      do {
        const absl::StatusOr<Session> session = QueueSession::Reach(spool_, done);
        v1::GetCommandResponse response;
        while (session.ok() &&
               session->nodes->at(0)
                   .SendOnce(internal::Call(2 * kCancelWait, done), request, &response)
                   .ok()) {
          const v1::QueuedCommand& command = response.command();
          if (command.cancelling() || command.state() == "cancelled") {
            return stop(command.state_cause());
          }
          if (command.has_end_time()) return;
        }
      } while (internal::Call({}, done).Sleep(kSupervisorPause, "the server").ok());
    });
  }

  v1::FinishCommandRequest Remember(v1::FinishCommandRequest end) const {
    // If the disk is full, the server may still hear of it.
    spool_.MarkEnded(entry_, end).IgnoreError();
    return end;
  }

  absl::Status Report(v1::FinishCommandRequest end) const {
    end.set_id(id_);
    const auto limit = internal::Clock::now() + kLongestQueueOutage;
    for (;; std::this_thread::sleep_for(kSupervisorPause)) {
      const absl::StatusOr<Session> session = QueueSession::Reach(spool_);
      v1::FinishCommandResponse response;
      absl::Status status = session.status();
      if (status.ok()) {
        status = session->nodes->at(0).SendOnce(internal::Call(kSupervisorCallTimeout, {}), end,
                                                &response);
      }
      if (status.ok() || absl::IsNotFound(status) || internal::Clock::now() > limit) return status;
    }
  }

  const Spool spool_;
  const int64_t id_;
  const std::string entry_;
  const std::optional<Seconds> time_limit_;
};

absl::Status RunSupervisor(const SupervisorFlags& flags) {
  prctl(PR_SET_NAME, "gpuyard-super");
  int64_t id = 0;
  if (!absl::SimpleAtoi(flags.id, &id) || fcntl(kPassedDescriptor, F_SETFD, FD_CLOEXEC) != 0) {
    return InvalidArgument("INVALID_REQUEST", "only a runner can start this; use `queue add`");
  }
  ASSIGN_OR_RETURN(Spool spool, Spool::Open(flags.queue_id));
  return Supervisor(std::move(spool), id, flags).Run();
}

}  // namespace

void AddQueueSupervisorCommand(Command queue) {
  auto& flags = queue.Keep<SupervisorFlags>();
  const Command supervise =
      queue.Add("supervise", "Run one command and report its end; the runner starts this",
                [&flags](const CommonFlags& /*common*/) { return RunSupervisor(flags); });
  supervise.Text("QUEUE", "", flags.queue_id, "The id of the server's queue").Required();
  supervise.Text("ID", "", flags.id, "The command").Required();
  supervise.Text("ENTRY", "", flags.entry, "Its name in the spool").Required();
  supervise.Time("--for", flags.time_limit, "Its time limit");
}

}  // namespace gpuyard::cli
