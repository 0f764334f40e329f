#include "server/commands/command_queue.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/base/shutting_down.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::seconds kPollPause{1};
constexpr std::chrono::seconds kLongestWait{60};
constexpr size_t kMaxWaiters = 20'000;

absl::Status CommandNotFound(int64_t id, int64_t last_id) {
  return MakeError(absl::StatusCode::kNotFound, "COMMAND_NOT_FOUND",
                   id > 0 && id <= last_id
                       ? absl::StrCat("command ", id, " is too old for the history")
                       : absl::StrCat("there is no command ", id, "; see `gpuyard queue list`"),
                   {{"command", absl::StrCat(id)}});
}

absl::Status WrongState(const CommandRecord& command, std::string_view advice) {
  return MakeError(
      absl::StatusCode::kFailedPrecondition, "WRONG_COMMAND_STATE",
      absl::StrCat("command ", command.id, command.ended() ? " has ended" : " is ",
                   command.ended() ? "" : CommandStateName(command.state), ", ", advice),
      {{"command", absl::StrCat(command.id)}});
}

}  // namespace

CommandQueue::CommandQueue(Executor& executor, Store& store, LeaseManager& leases,
                           const Processes& processes, CommandSetup setup)
    : executor_(executor),
      store_(store),
      leases_(leases),
      processes_(processes),
      table_(executor, store),
      scheduler_(executor, table_, leases, processes, setup.gpu_count,
                 [this](const CommandRecord& command) { Wake(command); }),
      last_id_(setup.stored.last_id) {
  for (CommandRecord& command : setup.stored.commands) table_.Insert(std::move(command));
  executor_.Post([this] {
    for (auto& [id, command] : table_.records()) {
      if (!command.ended()) scheduler_.Admit(command);
    }
    table_.ForgetOldHistory(processes_.WallNow());
  });
}

const std::map<int64_t, CommandRecord>& CommandQueue::List() {
  scheduler_.CheckProcesses();
  return table_.records();
}

std::map<std::string, UserCommands> CommandQueue::CountByUser() {
  scheduler_.CheckProcesses();
  std::map<std::string, UserCommands> counts;
  for (const auto& [key, queue] : scheduler_.queues()) {
    if (queue.waiting == 0 && queue.running.empty()) continue;
    UserCommands& count = counts[key.first];
    count.waiting += queue.waiting;
    if (scheduler_.IsStalled(queue)) count.stalled += queue.waiting;
    for (const int64_t id : queue.running) {
      ++(table_.Find(id)->abandoned ? count.stalled : count.running);
    }
  }
  return counts;
}

absl::StatusOr<const CommandRecord*> CommandQueue::Get(int64_t id) {
  scheduler_.CheckProcesses();
  const CommandRecord* command = table_.Find(id);
  if (command == nullptr) return CommandNotFound(id, last_id_);
  return command;
}

int CommandQueue::ActiveCountOf(const std::string& user) const {
  int count = 0;
  for (const auto& [key, queue] : scheduler_.queues()) {
    if (key.first == user) count += queue.waiting + static_cast<int>(queue.running.size());
  }
  return count;
}

CommandState CommandQueue::StateOf(const CommandRecord& command) {
  return command.abandoned ? CommandState::kInterrupted : command.state;
}

std::string CommandQueue::CauseOf(const CommandRecord& command) const {
  if (command.state == CommandState::kWaiting) return scheduler_.WhyWaiting(command);
  if (!command.abandoned) return command.cause;
  return absl::StrCat("its supervisor and its runner are gone; more may be known once ",
                      command.owner, " runs `gpuyard queue list` on the server's machine");
}

std::optional<WallTime> CommandQueue::ExpectedStartOf(const CommandRecord& command) const {
  return command.state == CommandState::kWaiting ? scheduler_.ExpectedStart(command) : std::nullopt;
}

absl::StatusOr<CommandRecord*> CommandQueue::FindOwn(const std::string& user, int64_t id) {
  if (stopping_) return ShuttingDown();
  CommandRecord* command = table_.Find(id);
  if (command == nullptr) return CommandNotFound(id, last_id_);
  if (command->owner == user) return command;
  return MakeError(absl::StatusCode::kPermissionDenied, "NOT_COMMAND_OWNER",
                   absl::StrCat("command ", id, " belongs to ", command->owner, "; ask that user"),
                   {{"command", absl::StrCat(id)}});
}

void CommandQueue::Add(const LeaseCaller& caller, std::string spool, std::vector<CommandSpec> specs,
                       Answer<std::vector<int64_t>> answer) {
  additions_.push_back({caller, std::move(spool), std::move(specs), std::move(answer)});
  if (additions_.size() == 1) AddNext();
}

void CommandQueue::EndAddition(const absl::Status& status, const std::vector<int64_t>& ids) {
  executor_.Post([this, status, ids] {
    additions_.front().answer(status, ids);
    additions_.pop_front();
    if (!additions_.empty()) AddNext();
  });
}

void CommandQueue::AddNext() {
  Addition& addition = additions_.front();
  std::vector<int64_t> ids;
  for (const CommandSpec& spec : addition.specs) {
    const CommandRecord* earlier = table_.FindEntry(addition.caller.user, spec.spool_entry);
    if (earlier != nullptr) ids.push_back(earlier->id);
  }
  if (ids.size() == addition.specs.size()) return EndAddition(absl::OkStatus(), ids);
  absl::StatusOr<std::vector<CommandRecord>> records = MakeRecords(addition);
  if (!records.ok()) return EndAddition(records.status(), {});

  std::vector<Statement> rows;
  rows.reserve(records->size());
  for (const CommandRecord& command : *records) rows.push_back(SaveCommand(command));
  store_.Write(std::move(rows),
               [this, commands = *std::move(records)](const absl::Status& status) mutable {
                 if (!status.ok()) return EndAddition(NotRecorded("the command", status), {});
                 std::vector<int64_t> added;
                 for (CommandRecord& command : commands) {
                   last_id_ = added.emplace_back(command.id);
                   if (CommandRecord* earlier = table_.Find(command.spec.retry_of)) {
                     earlier->retried_as = command.id;
                     table_.MarkChanged(*earlier);
                   }
                   scheduler_.Admit(table_.Insert(std::move(command)));
                 }
                 EndAddition(absl::OkStatus(), added);
               });
}

absl::StatusOr<std::vector<CommandRecord>> CommandQueue::MakeRecords(Addition& addition) {
  if (stopping_) return ShuttingDown();
  const std::string& user = addition.caller.user;
  const size_t unfinished = ActiveCountOf(user);
  if (unfinished + addition.specs.size() > kMaxUnfinishedPerUser) {
    return InvalidArgument(
        "LIMIT_EXCEEDED",
        absl::StrCat(user, " has ", unfinished, " commands in the queue, and ",
                     addition.specs.size(), " more would pass the limit of ", kMaxUnfinishedPerUser,
                     "; add them later, or put several runs in one command"),
        {{"limit", "commands"}});
  }
  std::vector<CommandRecord> records;
  records.reserve(addition.specs.size());
  std::set<std::string> entries;
  std::map<int64_t, int64_t> new_retries;
  const WallTime now = processes_.WallNow();
  for (CommandSpec& spec : addition.specs) {
    if (!entries.insert(spec.spool_entry).second || table_.FindEntry(user, spec.spool_entry)) {
      return InvalidArgument("INVALID_REQUEST", "each command needs a spool_entry of its own");
    }
    const int64_t id = last_id_ + 1 + std::ssize(records);
    RETURN_IF_ERROR(ResolveAfter(spec, new_retries));
    if (spec.retry_of != 0) {
      ASSIGN_OR_RETURN(const CommandRecord* earlier, FindOwn(user, spec.retry_of));
      if (!earlier->ended()) return WrongState(*earlier, "so it cannot be retried until it ends");
      new_retries[spec.retry_of] = id;
    }
    if (spec.wish.count == 0) spec.wish.count = std::max<int>(1, std::ssize(spec.wish.devices));
    const bool checked = !records.empty() && records.back().spec.wish == spec.wish &&
                         records.back().spec.time_limit == spec.time_limit;
    records.push_back({.id = id,
                       .owner = user,
                       .by_admin = addition.caller.is_admin,
                       .spool = addition.spool,
                       .spec = std::move(spec),
                       .create_time = now});
    if (checked) continue;
    RETURN_IF_ERROR(leases_.Check(addition.caller, CommandScheduler::RequestFor(records.back())));
  }
  return records;
}

absl::Status CommandQueue::ResolveAfter(CommandSpec& spec,
                                        const std::map<int64_t, int64_t>& new_retries) {
  std::vector<int64_t> after;
  for (int64_t id : spec.after) {
    const CommandRecord* earlier = table_.Find(id);
    if (earlier == nullptr && spec.retry_of == 0) return CommandNotFound(id, last_id_);
    if (earlier == nullptr) continue;
    while (spec.retry_of != 0 && earlier != nullptr) {
      const auto added = new_retries.find(id);
      const int64_t retry = added != new_retries.end() ? added->second : earlier->retried_as;
      if (retry == 0) break;
      id = retry;
      earlier = table_.Find(id);
    }
    after.push_back(id);
  }
  spec.after = std::move(after);
  return absl::OkStatus();
}

void CommandQueue::Cancel(const LeaseCaller& caller, const std::vector<int64_t>& ids,
                          Answer<> answer) {
  std::vector<CommandRecord*> commands;
  for (const int64_t id : ids) {
    const CommandRecord* known = table_.Find(id);
    const absl::StatusOr<CommandRecord*> command =
        FindOwn(caller.is_admin && known != nullptr ? known->owner : caller.user, id);
    if (!command.ok()) return answer(command.status());
    commands.push_back(*command);
  }
  // The latest go first, so that those which come after another are cancelled and not skipped.
  std::ranges::sort(commands, std::greater(), &CommandRecord::id);
  for (CommandRecord* command : commands) {
    if (!command->ended() && command->owner != caller.user) {
      LogAdminAction(caller.user, "cancel command", absl::StrCat(command->id), command->owner);
    }
    // Even a repeat is written again, since the first write may have failed.
    table_.MarkChanged(*command);
    if (command->ended()) continue;
    std::string cause = absl::StrCat(caller.user, " cancelled it");
    if (command->state == CommandState::kWaiting || command->abandoned) {
      scheduler_.End(*command, CommandState::kCancelled, std::move(cause), processes_.WallNow());
    } else {
      command->cancelling = true;
      command->cause = std::move(cause);
      Wake(*command);
    }
  }
  table_.Flush([answer = std::move(answer)](const absl::Status& status) {
    answer(NotRecorded("the cancellation", status));
  });
}

absl::Status CommandQueue::AwaitEnd(int64_t id, Clock::duration wait, bool until_cancelled,
                                    Action then) {
  if (stopping_) return ShuttingDown();
  ASSIGN_OR_RETURN(const CommandRecord* command, Get(id));
  if (wait <= Clock::duration() || command->ended() || (until_cancelled && command->cancelling)) {
    then();
    return absl::OkStatus();
  }
  if (waiters_.size() >= kMaxWaiters) {
    return MakeError(absl::StatusCode::kResourceExhausted, "OVERLOADED",
                     absl::StrCat(kMaxWaiters, " calls already wait for commands; try again later"),
                     {{"limit", "command_waiters"}});
  }
  const std::pair key(id, ++last_call_);
  waiters_[key] = {until_cancelled, std::move(then)};
  executor_.PostAfter(std::min<Clock::duration>(wait, kLongestWait), [this, key] {
    if (auto waiter = waiters_.extract(key)) waiter.mapped().then();
  });
  return absl::OkStatus();
}

void CommandQueue::Wake(const CommandRecord& command) {
  auto waiter = waiters_.lower_bound({command.id, 0});
  while (waiter != waiters_.end() && waiter->first.first == command.id) {
    if (StateOf(command) == CommandState::kRunning && !waiter->second.until_cancelled) {
      ++waiter;
      continue;
    }
    executor_.Post(std::move(waiter->second.then));
    waiter = waiters_.erase(waiter);
  }
}

void CommandQueue::Poll(const std::string& user, const std::string& spool,
                        const ProcessIdentity& runner, uint64_t version,
                        std::function<void(const RunnerWork&)> answer) {
  const CommandScheduler::Key key(user, spool);
  Action tell = [this, key, answer = std::move(answer)] {
    RunnerWork work;
    if (const RunnerQueue* queue = scheduler_.Find(key)) {
      std::set<int64_t> ids = queue->running;
      for (const auto& [id, grant] : queue->grants) ids.insert(id);
      for (const int64_t id : ids) work.commands.push_back(table_.Find(id));
      work.unfinished = queue->waiting + static_cast<int32_t>(queue->running.size());
      work.version = queue->version;
    }
    answer(work);
  };
  RunnerQueue* queue = scheduler_.Find(key);
  if (queue != nullptr) scheduler_.HearRunner(key, runner);
  if (queue == nullptr || queue->version != version || stopping_) return tell();
  queue->polls[++last_call_] = std::move(tell);
  executor_.PostAfter(kPollPause, [this, key, call = last_call_] {
    RunnerQueue* held = scheduler_.Find(key);
    if (held == nullptr) return;
    if (auto poll = held->polls.extract(call)) poll.mapped()();
  });
}

void CommandQueue::Start(const std::string& user, int64_t id, const ProcessIdentity& supervisor,
                         Answer<RunnerQueue::Grant> answer) {
  const absl::StatusOr<CommandRecord*> found = FindOwn(user, id);
  if (!found.ok()) return answer(found.status(), {});
  CommandRecord& command = **found;
  std::optional<RunnerQueue::Grant> grant;
  if (!command.ended() && !command.cancelling) grant = scheduler_.Start(command);
  if (!grant.has_value()) return answer(WrongState(command, "and has no lease to start on"), {});
  command.supervisor = supervisor;
  table_.MarkChanged(command);
  table_.Flush([answer = std::move(answer), grant = *std::move(grant)](const absl::Status& status) {
    answer(NotRecorded("the command's start", status), grant);
  });
}

void CommandQueue::Finish(const std::string& user, int64_t id, CommandResult result,
                          Answer<> answer) {
  const absl::StatusOr<CommandRecord*> found = FindOwn(user, id);
  if (!found.ok()) return answer(found.status());
  CommandRecord& command = **found;
  const WallTime now = processes_.WallNow();
  if (command.ended()) {
    // This is a repeat, or the command was cancelled before it could start.
  } else if (result.state != CommandState::kWaiting) {
    command.exit_status = result.exit_status;
    const WallTime earliest = std::min(now, command.start_time.value_or(now));
    scheduler_.End(command, result.state, std::move(result.cause),
                   std::clamp(result.end_time.value_or(now), earliest, now));
  } else if (command.state == CommandState::kRunning) {
    scheduler_.PutBack(command);
    if (command.cancelling) scheduler_.End(command, CommandState::kCancelled, command.cause, now);
  }
  table_.MarkChanged(command);
  table_.Flush([answer = std::move(answer)](const absl::Status& status) {
    answer(NotRecorded("the command's end", status));
  });
}

void CommandQueue::Shutdown() {
  stopping_ = true;
  scheduler_.Shutdown();
  for (auto& [key, waiter] : std::exchange(waiters_, {})) waiter.then();
  table_.Flush();
}

}  // namespace gpuyard::server
