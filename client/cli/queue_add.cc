// gpuyard queue add, and gpuyard queue retry

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <sys/stat.h>

#include <iostream>

#include "client/cli/child_process.h"
#include "client/cli/json.h"
#include "client/cli/lease_request.h"
#include "client/cli/queue_session.h"
#include "client/cli/sweep_file.h"
#include "client/cli/wrapped_command.h"
#include "client/cpp/lease_messages.h"
#include "client/cpp/messages.h"
#include "client/cpp/terminal_text.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

constexpr size_t kMaxQueuedNameBytes = 100;

struct TurnFlags {
  std::optional<int32_t> priority;
  std::optional<Seconds> time_limit;
};

struct QueueAddFlags {
  WishFlags wish;
  TurnFlags turn;
  std::string name;
  std::vector<std::string> after;
  std::string file;
  std::vector<std::string> command;
};

struct QueueRetryFlags {
  TurnFlags turn;
  std::vector<std::string> ids;
  bool failed = false;
};

void AddTurnFlags(Command command, TurnFlags& flags) {
  const auto parse = [&flags](const std::string& text) {
    if (absl::SimpleAtoi(text, &flags.priority.emplace())) return absl::OkStatus();
    return absl::InvalidArgumentError(Quote(text) + " is not a whole number");
  };
  command.Parsed("--priority", "N", parse, "Higher ones go first among your own commands [0]");
  command.Time("--for", flags.time_limit,
               "Warn, and then stop the command after this long. Short ones can start sooner");
}

void SetTurn(const TurnFlags& flags, v1::NewCommand& command) {
  if (flags.priority) command.set_priority(*flags.priority);
  if (flags.time_limit) internal::SetDuration(*flags.time_limit, command.mutable_time_limit());
}

// As it would be typed.
std::string CommandTitle(const std::vector<std::string>& words) {
  const auto is_plain = [](char letter) {
    return absl::ascii_isalnum(letter) || absl::StrContains("%+,-./:=@_", letter);
  };
  return absl::StrJoin(words, " ", [&](std::string* out, const std::string& word) {
    const bool plain = !word.empty() && std::ranges::all_of(word, is_plain);
    *out += plain ? word : absl::StrCat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
  });
}

absl::StatusOr<CommandBatch> BatchHere(std::vector<SpooledCommand> commands, bool numbers) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::current_path(error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot find the current folder");
  const mode_t mask = umask(0);
  umask(mask);
  return CommandBatch{.folder = folder,
                      .environment = EnvironmentWithoutLease(),
                      .umask = mask,
                      .numbers = numbers,
                      .commands = std::move(commands)};
}

// `batches` has the entries of each batch that was stored for the request.
absl::Status Submit(const CommonFlags& common, const QueueSession& queue, const Spool& spool,
                    v1::AddCommandsRequest request,
                    const std::vector<std::vector<std::string>>& batches) {
  request.set_spool(spool.folder().string());
  v1::AddCommandsResponse response;
  absl::Status sent = queue.server().Send(queue.session.call, request, &response);
  const bool in_doubt =
      absl::IsUnavailable(sent) || absl::IsDeadlineExceeded(sent) || absl::IsCancelled(sent);
  if (!sent.ok()) {
    // A command whose text is gone never runs, even if the server did store it. So it is safe to
    // add it again, unless a runner has been quick enough to start it.
    for (const std::vector<std::string>& entries : batches) spool.Discard(entries);
    if (in_doubt)
      Say("note", "the server did not answer; see `queue list` before you add it again");
    return sent;
  }
  const std::vector<int64_t> ids(response.ids().begin(), response.ids().end());
  std::cout << (common.json ? Dump({{"ids", ids}}) : absl::StrJoin(ids, "\n")) << '\n';
  // The commands are queued, and a failure here would have a script queue them twice.
  if (const absl::StatusOr<bool> started = queue.EnsureRunner(spool); !started.ok()) {
    Say("warning", absl::StrCat("your runner cannot start: ", started.status().message(),
                                "; any `gpuyard queue` command tries again"));
  }
  return absl::OkStatus();
}

Outcome AddToQueue(const CommonFlags& common, const QueueAddFlags& flags) {
  if (flags.file.empty() == flags.command.empty()) {
    Say("error", flags.file.empty() ? "give the command to run after --, or a --file of commands"
                                    : "give a command or a --file of commands, not both");
    return Outcome(kExitUsage);
  }
  std::vector<SpooledCommand> commands;
  if (flags.file.empty()) {
    // A slip in its name should show now, and not tonight. With --after, an earlier command may
    // be what builds the program.
    const bool may_appear = !flags.after.empty() && absl::StrContains(flags.command[0], '/');
    const std::optional<int> refusal = may_appear ? std::nullopt : RefuseProgram(flags.command[0]);
    if (refusal.has_value()) return Outcome(*refusal);
    commands.push_back({CommandTitle(flags.command), flags.command});
  } else {
    ASSIGN_OR_RETURN(commands, ReadSweepFile(flags.file));
  }
  v1::NewCommand model;
  model.set_name(Abbreviate(internal::Printable(flags.name), kMaxQueuedNameBytes));
  RETURN_IF_ERROR(internal::SetWish(WishOf(flags.wish), model.mutable_wish()));
  SetTurn(flags.turn, model);
  ASSIGN_OR_RETURN(const std::vector<int64_t> after, ParseCommandIds(flags.after));
  model.mutable_after()->Assign(after.begin(), after.end());
  ASSIGN_OR_RETURN(const CommandBatch batch, BatchHere(std::move(commands), flags.wish.numbers));

  ASSIGN_OR_RETURN(const QueueSession queue, QueueSession::Open(common));
  ASSIGN_OR_RETURN(const Spool spool, queue.OpenSpool());
  if (batch.numbers) RETURN_IF_ERROR(queue.session.leases().Numbers(queue.session.call).status());
  ASSIGN_OR_RETURN(const std::vector<std::string> entries, spool.Add(batch));
  v1::AddCommandsRequest request;
  for (const std::string& entry : entries) (*request.add_commands() = model).set_spool_entry(entry);
  return Submit(common, queue, spool, std::move(request), {entries});
}

absl::StatusOr<std::vector<v1::QueuedCommand>> CommandsToRetry(const QueueSession& queue,
                                                               const QueueRetryFlags& flags) {
  const internal::Call& call = queue.session.call;
  std::vector<v1::QueuedCommand> commands;
  if (flags.failed) {
    const v1::ListCommandsRequest filter =
        CommandFilter(queue.queue.user(), {"failed", "stopped", "interrupted", "skipped"});
    ASSIGN_OR_RETURN(commands, queue.commands().List(call, filter));
    std::erase_if(commands, [](const v1::QueuedCommand& it) { return it.retried_as() != 0; });
    return commands;
  }
  ASSIGN_OR_RETURN(const std::vector<int64_t> ids, ParseCommandIds(flags.ids));
  // In order, so that one which comes after another comes after that one's retry.
  for (const int64_t id : std::set(ids.begin(), ids.end())) {
    ASSIGN_OR_RETURN(commands.emplace_back(), queue.commands().Get(call, id));
  }
  return commands;
}

Outcome RetryInQueue(const CommonFlags& common, const QueueRetryFlags& flags) {
  if (flags.ids.empty() && !flags.failed) {
    Say("error", "give the ids of the commands to retry, or --failed");
    return Outcome(kExitUsage);
  }
  ASSIGN_OR_RETURN(const QueueSession queue, QueueSession::Open(common));
  ASSIGN_OR_RETURN(const Spool spool, queue.OpenSpool());
  ASSIGN_OR_RETURN(const std::vector<v1::QueuedCommand> old, CommandsToRetry(queue, flags));
  if (old.empty()) Say("note", "none of your commands is left to retry");
  v1::AddCommandsRequest request;
  std::vector<std::vector<std::string>> batches;
  // The commands of one sweep share a file, and so do their retries.
  for (size_t first = 0, end = 0; first < old.size(); first = end) {
    RETURN_IF_ERROR(queue.SpoolOf(old[first]).status());
    std::vector<std::string> entries;
    const std::string_view name = Spool::BatchOf(old[first].spool_entry());
    for (; end < old.size() && Spool::BatchOf(old[end].spool_entry()) == name; ++end) {
      entries.push_back(old[end].spool_entry());
    }
    const absl::StatusOr<CommandBatch> batch = spool.Read(entries);
    RETURN_IF_ERROR(WithContext(batch.status(), absl::StrCat("command ", old[first].id())));
    ASSIGN_OR_RETURN(batches.emplace_back(), spool.Add(*batch));
    for (size_t i = first; i < end; ++i) {
      v1::NewCommand& command = *request.add_commands();
      command.set_spool_entry(batches.back()[i - first]);
      command.set_name(old[i].name());
      *command.mutable_wish() = old[i].wish();
      command.set_priority(old[i].priority());
      if (old[i].has_time_limit()) *command.mutable_time_limit() = old[i].time_limit();
      *command.mutable_after() = old[i].after();
      command.set_retry_of(old[i].id());
      SetTurn(flags.turn, command);
    }
  }
  if (old.empty() && !common.json) return absl::OkStatus();
  return Submit(common, queue, spool, std::move(request), batches);
}

}  // namespace

void AddQueueAddCommands(Command queue) {
  auto& flags = queue.Keep<QueueAddFlags>();
  const Command add =
      queue.Add("add", "Queue a command with this folder and environment, and print its id",
                [&flags](const CommonFlags& common) { return AddToQueue(common, flags); });
  AddGpuFlags(add, flags.wish);
  AddNumbersFlag(add, flags.wish.numbers);
  add.Text("--name,--purpose", "TEXT", flags.name, "What everybody sees in the queue");
  AddTurnFlags(add, flags.turn);
  add.List("--after", "ID", flags.after, "Start only once these commands have succeeded");
  add.Text("--file", "FILE", flags.file, "Queue each line of this file, or with - of the input")
      .NotEmpty();
  add.Rest(flags.command, "gpuyard queue add [OPTIONS] (-- CMD [ARG...] | --file FILE)",
           /*required=*/false);

  auto& again = queue.Keep<QueueRetryFlags>();
  const Command retry =
      queue.Add("retry", "Queue commands that have ended again, and print their new ids",
                [&again](const CommonFlags& common) { return RetryInQueue(common, again); });
  const Flag ids = retry.List("ID", "", again.ids, "The commands, such as 12 or 12-40");
  retry
      .Switch("--failed", again.failed,
              "All of yours that failed or were stopped, interrupted or skipped, and have no retry")
      .Excludes(ids);
  AddTurnFlags(retry, again.turn);
}

}  // namespace gpuyard::cli
