#include "server/commands/command_scheduler.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "gpuyard/errors.h"
#include "server/base/log.h"

namespace gpuyard::server {
namespace {

// A runner calls every second. One that has died is noticed sooner, if the server can see it.
constexpr std::chrono::seconds kRunnerSilence{10};
constexpr std::chrono::seconds kRefusalPause{2};
constexpr std::chrono::seconds kCommandTick{1};

// A restart begins the lease's own measurements again.
void CopyMeasurements(const Lease& lease, CommandRecord& command) {
  command.peak_memory_bytes = std::max(command.peak_memory_bytes, lease.peak_memory_bytes);
  if (lease.mean_utilization_percent.has_value()) {
    command.mean_utilization_percent = lease.mean_utilization_percent;
  }
}

}  // namespace

CommandScheduler::CommandScheduler(Executor& executor, CommandTable& table, LeaseManager& leases,
                                   const Processes& processes, size_t gpu_count,
                                   std::function<void(const CommandRecord&)> on_change)
    : executor_(executor),
      table_(table),
      leases_(leases),
      processes_(processes),
      self_(processes.Self()),
      // If all GPUs come free at once, one of the first commands must still be ahead of the rest.
      window_head_(std::min<size_t>(gpu_count, 16) + 1),
      on_change_(std::move(on_change)),
      // A runner's version from before a restart must match none of the new ones.
      last_serial_(processes.WallNow().time_since_epoch().count()) {
  leases_.Subscribe([this](const Lease& lease) {
    if (lease.state != Lease::State::kEnded || !by_lease_.contains(lease.id)) return;
    executor_.Post([this, lease] { OnLeaseEnded(lease); });
  });
}

RunnerQueue* CommandScheduler::Find(const Key& key) {
  const auto found = queues_.find(key);
  return found == queues_.end() ? nullptr : &found->second;
}

bool CommandScheduler::IsStalled(const RunnerQueue& queue) const {
  return !queue.runner.has_value() && executor_.Now() >= queue.runner_due;
}

std::string CommandScheduler::WhyWaiting(const CommandRecord& command) const {
  const RunnerQueue& queue = queues_.at(KeyOf(command));
  if (queue.grants.contains(command.id)) return "it is starting";
  if (IsStalled(queue)) {
    return absl::StrCat("its runner is gone; it resumes when ", command.owner,
                        " runs `gpuyard queue list` on the server's machine");
  }
  for (const int64_t id : command.spec.after) {
    if (dependents_.contains(id)) return absl::StrCat("it comes after command ", id);
  }
  if (!queue.runner.has_value()) {
    return absl::StrCat("its runner has yet to call; if it is gone, it starts again when ",
                        command.owner, " runs `gpuyard queue list`");
  }
  const auto request = queue.requests.find(command.id);
  if (request != queue.requests.end() && request->second.news) return request->second.news->cause;
  return std::string(queue.ready.Refusal(command));
}

std::optional<WallTime> CommandScheduler::ExpectedStart(const CommandRecord& command) const {
  const RunnerQueue& queue = queues_.at(KeyOf(command));
  const auto request = queue.requests.find(command.id);
  if (request == queue.requests.end() || !request->second.news) return std::nullopt;
  return request->second.news->expected_start_time;
}

// The lease has no holder, so it outlives the runner. The command's supervisor renews it.
LeaseRequest CommandScheduler::RequestFor(const CommandRecord& command) {
  const CommandSpec& spec = command.spec;
  // After a restart, the same id gets back a lease that was granted just before.
  return {.request_id = absl::StrCat("command-", spec.spool_entry),
          .wish = spec.wish,
          .purpose =
              absl::StrCat("queued command ", command.id, spec.name.empty() ? "" : ": ", spec.name),
          .time_limit = spec.time_limit,
          .rank = RankOf(command)};
}

void CommandScheduler::Admit(CommandRecord& command) {
  RunnerQueue& queue = queues_[KeyOf(command)];
  if (queue.version == 0) queue.version = ++last_serial_;
  // Whoever adds a command starts the runner, and after a restart the runner calls again.
  if (!queue.runner.has_value()) queue.runner_due = executor_.Now() + kRunnerSilence;
  KeepTicking();
  if (command.state == CommandState::kRunning) {
    queue.running.insert(command.id);
    command.abandoned = command.supervisor.boot_id != self_.boot_id;
    if (std::ranges::count(leases_.List(), command.lease_id, &Lease::id) == 0) return;
    by_lease_[command.lease_id] = command.id;
    if (command.abandoned) Release(command, command.lease_id);
    return;
  }
  ++queue.waiting;
  if (std::string cause = Review(command); !cause.empty()) {
    End(command, CommandState::kSkipped, std::move(cause), processes_.WallNow());
  }
}

std::string CommandScheduler::Review(CommandRecord& command) {
  bool ready = true;
  for (const int64_t id : command.spec.after) {
    // One that is forgotten has succeeded, or its end would have skipped this one.
    const CommandRecord* earlier = table_.Find(id);
    if (earlier == nullptr || earlier->state == CommandState::kSucceeded) continue;
    if (earlier->ended()) {
      return absl::StrCat("it comes after command ", id, ", which ",
                          earlier->state == CommandState::kFailed ? "" : "was ",
                          CommandStateName(earlier->state));
    }
    dependents_[id].insert(command.id);
    ready = false;
  }
  if (!ready) return "";
  queues_.at(KeyOf(command)).ready.Insert(command);
  PostSync(KeyOf(command));
  return "";
}

std::optional<RunnerQueue::Grant> CommandScheduler::Start(CommandRecord& command) {
  RunnerQueue& queue = queues_.at(KeyOf(command));
  const auto grant = queue.grants.find(command.id);
  if (grant == queue.grants.end()) return std::nullopt;
  if (command.state == CommandState::kRunning) return grant->second;
  --queue.waiting;
  queue.running.insert(command.id);
  command.state = CommandState::kRunning;
  command.start_time = processes_.WallNow();
  const Lease& lease = grant->second.lease;
  command.lease_id = lease.id;
  for (const int32_t gpu : lease.gpus) command.gpus.push_back(leases_.CardOf(gpu).name);
  LogInfo("command started", {{"command", command.id}, {"user", command.owner}});
  return grant->second;
}

void CommandScheduler::PutBack(CommandRecord& command) {
  if (by_lease_.erase(command.lease_id) > 0) Release(command, command.lease_id);
  Leave(command);
  command.state = CommandState::kWaiting;
  command.abandoned = false;
  command.start_time.reset();
  command.gpus.clear();
  command.lease_id.clear();
  command.peak_memory_bytes.reset();
  command.mean_utilization_percent.reset();
  table_.MarkChanged(command);
  Admit(command);
}

void CommandScheduler::End(CommandRecord& command, CommandState state, std::string cause,
                           WallTime time) {
  std::vector<CommandRecord*> ended;
  const auto end = [&](CommandRecord& it, CommandState how, std::string why) {
    if (it.state == CommandState::kRunning) {
      LogInfo("command ended",
              {{"command", it.id}, {"user", it.owner}, {"state", CommandStateName(how)}});
    }
    Leave(it);
    it.state = how;
    it.cause = std::move(why);
    it.end_time = time;
    it.cancelling = false;
    it.abandoned = false;
    table_.AddToHistory(it);
    table_.MarkChanged(it);
    ended.push_back(&it);
  };
  end(command, state, std::move(cause));
  // A chain may be thousands of commands long, which is too deep for recursion.
  while (!ended.empty()) {
    const CommandRecord& earlier = *ended.back();
    ended.pop_back();
    on_change_(earlier);
    const auto dependents = dependents_.extract(earlier.id);
    if (dependents.empty()) continue;
    for (const int64_t id : dependents.mapped()) {
      CommandRecord* later = table_.Find(id);
      if (later == nullptr || later->state != CommandState::kWaiting) continue;
      if (std::string why = Review(*later); !why.empty()) {
        end(*later, CommandState::kSkipped, std::move(why));
      }
    }
  }
}

// Takes the command out of its runner's queue. The next Sync withdraws its request.
void CommandScheduler::Leave(CommandRecord& command) {
  RunnerQueue& queue = queues_.at(KeyOf(command));
  const auto grant = queue.grants.extract(command.id);
  if (command.state == CommandState::kWaiting) {
    --queue.waiting;
    queue.ready.Erase(command);
    if (!grant.empty()) {
      by_lease_.erase(grant.mapped().lease.id);
      Release(command, grant.mapped().lease.id);
    }
  } else {
    queue.running.erase(command.id);
    for (const Lease* lease : leases_.List()) {
      if (lease->id == command.lease_id) CopyMeasurements(*lease, command);
    }
  }
  PostSync(KeyOf(command));
}

void CommandScheduler::Release(const CommandRecord& command, const std::string& lease_id) {
  leases_.Release({.user = command.owner}, lease_id, "", [](const absl::StatusOr<Lease>&) {});
}

void CommandScheduler::HearRunner(const Key& key, const ProcessIdentity& runner) {
  RunnerQueue& queue = queues_.at(key);
  if (!queue.runner.has_value()) PostSync(key);
  queue.runner = runner;
  queue.runner_due = executor_.Now() + kRunnerSilence;
}

bool CommandScheduler::IsGone(const ProcessIdentity& process) const {
  if (process.boot_id != self_.boot_id) return true;
  return process.pid_namespace == self_.pid_namespace &&
         processes_.Look({process.start_time, process.pid}) == Processes::Sight::kGone;
}

void CommandScheduler::CheckProcesses() {
  const Clock::time_point now = executor_.Now();
  for (auto& [key, queue] : queues_) {
    if (queue.runner.has_value() && (now >= queue.runner_due || IsGone(*queue.runner))) {
      queue.runner.reset();
      queue.runner_due = now;
      PostSync(key);
    }
    if (!IsStalled(queue)) continue;
    for (const int64_t id : queue.running) {
      CommandRecord& command = *table_.Find(id);
      if (command.abandoned || by_lease_.contains(command.lease_id)) continue;
      command.abandoned = IsGone(command.supervisor);
      if (command.abandoned) on_change_(command);
    }
  }
}

void CommandScheduler::Shutdown() {
  stopping_ = true;
  for (auto& [key, queue] : queues_) WakeRunner(queue);
}

void CommandScheduler::WakeRunner(RunnerQueue& queue) {
  queue.version = ++last_serial_;
  for (auto& [serial, answer] : std::exchange(queue.polls, {})) executor_.Post(std::move(answer));
}

void CommandScheduler::PostSync(const Key& key) {
  if (std::exchange(queues_.at(key).sync_posted, true)) return;
  executor_.Post([this, key] {
    RunnerQueue& queue = queues_.at(key);
    queue.sync_posted = false;
    if (stopping_) return;
    Sync(queue);
    if (queue.waiting > 0 || !queue.running.empty()) return;
    WakeRunner(queue);
    queues_.erase(key);
  });
}

// Nothing is requested without a runner, since the GPUs would stand idle.
void CommandScheduler::Sync(RunnerQueue& queue) {
  const std::vector<int64_t> window = queue.runner.has_value()
                                          ? queue.ready.Window(window_head_, executor_.Now())
                                          : std::vector<int64_t>();
  // From the last, so that no request gets GPUs only because an earlier one was withdrawn first.
  std::vector<int64_t> unwanted;
  for (const auto& [id, request] : queue.requests) {
    if (std::ranges::count(window, id) == 0) unwanted.insert(unwanted.begin(), id);
  }
  for (const int64_t id : unwanted)
    leases_.StopListening(queue.requests.extract(id).mapped().ticket);

  for (const int64_t id : window) {
    if (queue.requests.contains(id)) continue;
    const CommandRecord& command = *table_.Find(id);
    const uint64_t serial = ++last_serial_;
    const uint64_t ticket = leases_.Acquire(
        {.user = command.owner, .is_admin = command.by_admin}, RequestFor(command),
        [this, id, serial](const absl::StatusOr<Lease>& lease, const std::string& key) {
          OnAnswer(id, serial, lease, key);
        });
    queue.requests[id] = {.serial = serial, .ticket = ticket};
  }
}

void CommandScheduler::OnAnswer(int64_t id, uint64_t serial, const absl::StatusOr<Lease>& lease,
                                const std::string& key) {
  CommandRecord* command = table_.Find(id);
  if (stopping_ || command == nullptr) return;
  // A grant counts even if its request has been withdrawn while the news was on its way.
  if (lease.ok() && lease->state != Lease::State::kWaiting) return OnGrant(*command, *lease, key);
  if (command->state != CommandState::kWaiting) return;
  RunnerQueue& queue = queues_.at(KeyOf(*command));
  const auto request = queue.requests.find(id);
  if (request == queue.requests.end() || request->second.serial != serial) return;
  if (lease.ok()) {
    request->second.news = *lease;
    return queue.ready.Refuse(*command, "", {});
  }
  queue.requests.erase(request);
  std::string cause(lease.status().message());
  if (ErrorReason(lease.status()) == "LEASE_RELEASED") {
    return End(*command, CommandState::kCancelled, "its request for GPUs was released",
               processes_.WallNow());
  }
  // The GPUs or the limits may be back after the next restart, so the commands go on waiting.
  queue.ready.Refuse(*command, std::move(cause), executor_.Now() + kRefusalPause);
  PostSync(KeyOf(*command));
}

void CommandScheduler::OnGrant(CommandRecord& command, const Lease& lease, const std::string& key) {
  if (by_lease_.contains(lease.id)) return;
  if (command.state != CommandState::kWaiting) return Release(command, lease.id);
  RunnerQueue& queue = queues_.at(KeyOf(command));
  if (!queue.grants.try_emplace(command.id, lease, key).second) return Release(command, lease.id);
  by_lease_[lease.id] = command.id;
  queue.ready.Refuse(command, "", {});
  queue.ready.Erase(command);
  WakeRunner(queue);
  PostSync(KeyOf(command));
}

void CommandScheduler::OnLeaseEnded(const Lease& lease) {
  const auto entry = by_lease_.extract(lease.id);
  CommandRecord* command = entry.empty() ? nullptr : table_.Find(entry.mapped());
  if (command == nullptr) return;
  if (RunnerQueue* queue = Find(KeyOf(*command))) queue->grants.erase(command->id);
  if (command->state == CommandState::kWaiting) {
    // No supervisor came for it in time.
    queues_.at(KeyOf(*command)).ready.Insert(*command);
    return PostSync(KeyOf(*command));
  }
  CopyMeasurements(lease, *command);
  table_.MarkChanged(*command);
}

void CommandScheduler::KeepTicking() {
  if (std::exchange(ticking_, true)) return;
  executor_.PostAfter(kCommandTick, [this] {
    ticking_ = false;
    if (stopping_) return;
    table_.ForgetOldHistory(processes_.WallNow());
    if (queues_.empty()) return;
    CheckProcesses();
    for (const Lease* lease : leases_.List()) {
      const auto entry = by_lease_.find(lease->id);
      CommandRecord* command = entry == by_lease_.end() ? nullptr : table_.Find(entry->second);
      if (command != nullptr && command->state == CommandState::kRunning) {
        CopyMeasurements(*lease, *command);
      }
    }
    // A refusal's pause may be over.
    for (const auto& [key, queue] : queues_) PostSync(key);
    KeepTicking();
  });
}

}  // namespace gpuyard::server
