// gpuyard queue, with its commands logs, wait and cancel

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/message_json.h"
#include "client/cli/queue_session.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

// For a command that has no exit status of its own.
constexpr int kExitNoStatus = 125;
constexpr Seconds kEndWait(2);
constexpr Seconds kFollowWait(0.2);
constexpr std::chrono::minutes kLongestWaitOutage(10);

struct QueueIdFlags {
  std::vector<std::string> ids;
  bool follow = false;
  bool all = false;
};

// Asks every `pause`, and calls `each_time` after every answer. It outlasts a restart of the
// server, and of the command's runner.
absl::StatusOr<v1::QueuedCommand> AwaitCommand(const QueueSession& queue, int64_t id, Seconds pause,
                                               absl::FunctionRef<absl::Status()> each_time) {
  const internal::Call& call = queue.session.call;
  std::string what = absl::StrCat("command ", id);
  auto heard_at = internal::Clock::now();
  bool warned = false;
  for (Seconds wait(0);; wait = pause) {
    absl::StatusOr<v1::QueuedCommand> command = queue.commands().Get(call, id, wait);
    if (absl::IsUnavailable(command.status()) &&
        internal::Clock::now() - heard_at < kLongestWaitOutage) {
      if (!std::exchange(warned, true)) Say("warning", "the server is away; still trying");
      RETURN_IF_ERROR(each_time());
      RETURN_IF_ERROR(call.Sleep(kFollowWait, "the server"));
      continue;
    }
    if (absl::IsDeadlineExceeded(command.status()) && wait > Seconds(0)) {
      return internal::WaitingFor(call.TimedOut(), what);
    }
    RETURN_IF_ERROR(command.status());
    heard_at = internal::Clock::now();
    RETURN_IF_ERROR(each_time());
    // Without an end time, it is interrupted only until its own runner knows better.
    const bool is_own = !command->spool().empty();
    if (command->has_end_time() || (internal::HasEnded(*command) && !is_own)) return command;
    if (is_own) queue.Resume();
    what = absl::StrCat("command ", id, ", which is ", command->state(),
                        command->state_cause().empty() ? "" : ": ", command->state_cause());
  }
}

absl::StatusOr<std::vector<int64_t>> UnfinishedIds(const QueueSession& queue) {
  const v1::ListCommandsRequest filter = CommandFilter(queue.queue.user(), {"waiting", "running"});
  ASSIGN_OR_RETURN(const auto commands, queue.commands().List(queue.session.call, filter));
  std::vector<int64_t> ids;
  ids.reserve(commands.size());
  for (const v1::QueuedCommand& command : commands) ids.push_back(command.id());
  return ids;
}

// Ids or --all must be given, since an empty list may be what is left of a `queue add` that failed.
bool NamesCommands(const QueueIdFlags& flags) {
  if (flags.ids.empty() && !flags.all) Say("error", "give the ids of the commands, or --all");
  return flags.all || !flags.ids.empty();
}

Outcome WaitInQueue(const CommonFlags& common, const QueueIdFlags& flags) {
  if (!NamesCommands(flags)) return Outcome(kExitUsage);
  ASSIGN_OR_RETURN(std::vector<int64_t> ids, ParseCommandIds(flags.ids));
  ASSIGN_OR_RETURN(const QueueSession queue, QueueSession::Open(common));
  if (flags.all) {
    ASSIGN_OR_RETURN(ids, UnfinishedIds(queue));
  }
  int exit_status = 0;
  Json ended = Json::array();
  for (const int64_t id : ids) {
    ASSIGN_OR_RETURN(const v1::QueuedCommand command,
                     AwaitCommand(queue, id, kEndWait, absl::OkStatus));
    if (common.json) ended.push_back(MessageJson(command));
    if (command.state() == "succeeded") continue;
    const int status = command.has_exit_status() ? command.exit_status() : kExitNoStatus;
    if (exit_status == 0) exit_status = status;
    Say(absl::StrCat("command ", id),
        absl::StrCat(command.state(), ": ",
                     command.state_cause().empty() ? absl::StrCat("it exited with ", status)
                                                   : command.state_cause()));
  }
  if (common.json) std::cout << Dump({{"commands", ended}}) << '\n';
  return Outcome(exit_status);
}

absl::Status PrintCommandLog(const CommonFlags& common, const QueueIdFlags& flags) {
  ASSIGN_OR_RETURN(const std::vector<int64_t> ids, ParseCommandIds(flags.ids));
  if (ids.size() != 1 || common.json) {
    return InvalidArgument("INVALID_REQUEST", common.json ? "a log is not JSON; leave out --json"
                                                          : "give the id of one command");
  }
  ASSIGN_OR_RETURN(const QueueSession queue, QueueSession::Open(common));
  ASSIGN_OR_RETURN(v1::QueuedCommand command, queue.commands().Get(queue.session.call, ids[0]));
  ASSIGN_OR_RETURN(const Spool spool, queue.SpoolOf(command));
  const std::filesystem::path path = spool.LogOf(ids[0]);
  UniqueFd log;
  const auto print_more = [&]() -> absl::Status {
    if (!log.valid()) {
      const int opened = open(path.c_str(), O_RDONLY | O_CLOEXEC);
      if (opened < 0 && errno == ENOENT) return absl::OkStatus();
      if (opened < 0) return absl::ErrnoToStatus(errno, "cannot open " + path.string());
      log = UniqueFd(opened);
    }
    for (std::array<char, 1 << 16> buffer{};;) {
      RETURN_IF_ERROR(queue.session.call.Check());
      const ssize_t size = read(log.get(), buffer.data(), buffer.size());
      if (size < 0) return absl::ErrnoToStatus(errno, "cannot read " + path.string());
      if (!std::cout.write(buffer.data(), size).flush()) {
        return absl::DataLossError("cannot write to standard output");
      }
      if (size == 0) return absl::OkStatus();
    }
  };
  if (flags.follow) {
    ASSIGN_OR_RETURN(command, AwaitCommand(queue, ids[0], kFollowWait, print_more));
  }
  RETURN_IF_ERROR(print_more());
  if (log.valid()) return absl::OkStatus();
  Say("note", absl::StrCat("command ", ids[0], " has no log. Its state is ", command.state(),
                           command.state_cause().empty() ? "" : ": ", command.state_cause()));
  return absl::OkStatus();
}

Outcome CancelInQueue(const CommonFlags& common, const QueueIdFlags& flags) {
  if (!NamesCommands(flags)) return Outcome(kExitUsage);
  ASSIGN_OR_RETURN(std::vector<int64_t> ids, ParseCommandIds(flags.ids));
  // A runner that started first might start the very commands that are being cancelled.
  ASSIGN_OR_RETURN(const QueueSession queue, QueueSession::Connect(common));
  if (flags.all) {
    ASSIGN_OR_RETURN(ids, UnfinishedIds(queue));
  }
  const auto commands = queue.commands().Cancel(queue.session.call, ids);
  if (queue.HasOwnCommands()) queue.Resume();
  RETURN_IF_ERROR(commands.status());
  if (common.json) {
    std::cout << Dump({{"commands", MessagesJson(*commands)}}) << '\n';
    return absl::OkStatus();
  }
  for (const v1::QueuedCommand& command : *commands) {
    std::cout << "Command " << command.id()
              << (command.cancelling()             ? " is being stopped"
                  : command.state() == "cancelled" ? " is cancelled"
                                                   : " had already ended")
              << ".\n";
  }
  return absl::OkStatus();
}

}  // namespace

void AddQueueCommands(Command program) {
  const Command queue = program.Add(
      "queue", "Queue commands that run as GPUs come free, or list them", ListWholeQueue);
  AddQueueAddCommands(queue);
  AddQueueListCommand(queue);
  auto& flags = queue.Keep<QueueIdFlags>();

  const Command logs =
      queue.Add("logs", "Print a command's output",
                [&flags](const CommonFlags& common) { return PrintCommandLog(common, flags); });
  logs.List("ID", "", flags.ids, "The command").Required();
  logs.Switch("-f,--follow", flags.follow, "Go on printing until it has ended");

  const Command wait =
      queue.Add("wait", "Wait for commands to end, and exit as the first that failed did",
                [&flags](const CommonFlags& common) { return WaitInQueue(common, flags); });
  const Command cancel =
      queue.Add("cancel", "Take commands out of the queue, or stop them if they run",
                [&flags](const CommonFlags& common) { return CancelInQueue(common, flags); });
  for (const Command& command : {wait, cancel}) {
    const Flag ids = command.List("ID", "", flags.ids, "The commands, such as 12 or 12-40");
    command.Switch("--all", flags.all, "All of yours that wait or run").Excludes(ids);
  }
  AddQueueRunnerCommand(queue);
  AddQueueSupervisorCommand(queue);
}

}  // namespace gpuyard::cli
