#include "server/leases/use_monitor.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "common/date_text.h"
#include "common/text.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::minutes kIdleAfter{1};
// People pause to think for longer than a program pauses between steps.
constexpr std::chrono::minutes kForgottenAfter{15};
constexpr std::chrono::seconds kOverrunAfter{10};
constexpr double kBusyCores = 0.5;
constexpr double kQuietCores = 0.1;
// Allocators round up.
constexpr double kOverrunFactor = 1.05;

// Keeps the time at which `holds` became true.
void Track(std::optional<Clock::time_point>& since, bool holds, Clock::time_point now) {
  since = holds ? std::optional(since.value_or(now)) : std::nullopt;
}

}  // namespace

void UseMonitor::BeginRound() {
  std::erase_if(uses_, [&](const auto& entry) { return !leases_.records().contains(entry.first); });
  std::map<int, Time> wanted;
  for (const LeaseRecord* record : leases_.Waiting()) {
    if (wanted.size() == env_.cards.size()) break;
    if (!record->queued() || !record->WaitsForGpus()) continue;
    for (const int card : record->demand.cards) {
      const auto earlier = wanted_since_.find(card);
      wanted.emplace(card, earlier == wanted_since_.end() ? env_.executor.Now() : earlier->second);
    }
  }
  wanted_since_ = std::move(wanted);
}

void UseMonitor::Watch(LeaseRecord& record, Clock::duration elapsed) {
  LeaseUse& use = uses_[record.number];
  Measure(record, use, elapsed);
  MeasureCpu(record, use);
  for (const int card : record.cards) {
    ReportTrouble(record, card);
    FindOverrun(record, card, use.cards[card]);
  }
  FindIdleGpus(record, use);
  FindForgotten(record, use);
}

void UseMonitor::ReportTrouble(LeaseRecord& record, int card) const {
  const std::string& name = env_.cards[card].name;
  const auto notify = [&](std::string_view kind, std::string message) {
    record.lease.notices.push_back({kind, env_.cards[card].devices[0], std::move(message)});
  };
  if (const std::string fault = cards_.FaultFor(record, card); !fault.empty()) {
    notify(LeaseNotice::kGpuFaulty,
           absl::StrCat(name, " is faulty: ", fault,
                        "; check the results that it gave, and move to another GPU"));
  }
  if (const std::string& drain = cards_[card].drain_cause; !drain.empty()) {
    notify(LeaseNotice::kGpuDrained,
           absl::StrCat(name, " was ", drain, "; the lease goes on, but release it when you can"));
  }
  for (const CardUser& user : cards_.UsersOf(card)) {
    if (user.lease != nullptr) continue;
    notify(LeaseNotice::kIntruder,
           absl::StrCat(ProcessText(*user.process), " is using ", name, " without a lease"));
  }
}

void UseMonitor::Measure(LeaseRecord& record, LeaseUse& use, Clock::duration elapsed) const {
  const Time now = env_.executor.Now();
  Lease& lease = record.lease;
  std::optional<Clock::duration> idle_for;
  bool in_use = false;
  bool load_unknown = false;
  bool memory_known = !record.cards.empty();
  int64_t bytes = 0;
  for (const int card : record.cards) {
    const GpuReading& reading = env_.readings.Of(env_.cards[card].devices[0]);
    std::optional<Time>& idle_since = use.cards[card].idle_since;
    Track(idle_since, cards_.IsIdle(record, card), now);
    if (idle_since.has_value()) {
      idle_for = std::min(now - *idle_since, idle_for.value_or(Clock::duration::max()));
    } else {
      (reading.utilization_percent.has_value() ? in_use : load_unknown) = true;
    }
    if (reading.utilization_percent.has_value()) {
      // The load on a card where a share has no process is its neighbours'.
      use.load_sum += idle_since ? 0 : *reading.utilization_percent * ToSeconds(elapsed);
      use.load_seconds += ToSeconds(elapsed);
    }
    memory_known = memory_known && reading.processes.has_value();
    for (const CardUser& user : cards_.UsersOf(card)) {
      if (user.lease != &record) continue;
      memory_known = memory_known && user.process->memory_bytes.has_value();
      bytes += user.process->memory_bytes.value_or(0);
    }
  }
  lease.idle_for = in_use ? Clock::duration() : load_unknown ? std::nullopt : idle_for;
  if (memory_known) lease.peak_memory_bytes = std::max(bytes, lease.peak_memory_bytes.value_or(0));
  if (use.load_seconds > 0) lease.mean_utilization_percent = use.load_sum / use.load_seconds;
}

void UseMonitor::MeasureCpu(const LeaseRecord& record, LeaseUse& use) const {
  const Time now = env_.executor.Now();
  // A reservation's processes on its GPUs need not be of its family.
  double cpu_seconds = record.family.CpuSeconds(table_);
  for (const ProcessKey key : record.seen_on_gpus) {
    if (!table_.Has(key) || record.family.Has(key) || record.family.holder == key) continue;
    cpu_seconds += table_.Find(key.pid)->cpu_seconds;
  }
  if (use.window_start.has_value()) {
    const double window = ToSeconds(std::min<Clock::duration>(kIdleAfter, Patience(kIdleAfter)));
    const double passed = ToSeconds(now - *use.window_start);
    const double spent = cpu_seconds - use.cpu_seconds_at_start;
    // The sum falls when a process ends, which is a sign of work too.
    const bool quiet = std::abs(spent) < kQuietCores * std::max(window, passed);
    if (!quiet) use.cpu_quiet_since.reset();
    if (passed < window) return;
    Track(use.cpu_quiet_since, quiet, *use.window_start);
    use.last_busy_window = spent >= kBusyCores * passed ? use.window_start : std::nullopt;
  }
  use.window_start = now;
  use.cpu_seconds_at_start = cpu_seconds;
}

void UseMonitor::FindIdleGpus(LeaseRecord& record, LeaseUse& use) const {
  const std::string how_long = LengthText(Patience(kIdleAfter));
  bool any_wanted = false;
  bool all_idle = true;
  for (const int card : record.cards) {
    const bool idle = HasLasted(use.cards[card].idle_since, kIdleAfter);
    all_idle = all_idle && idle;
    if (!idle) continue;
    const auto notify = [&](std::string_view kind, std::string_view rest) {
      record.lease.notices.push_back(
          {kind, env_.cards[card].devices[0],
           absl::StrCat(env_.cards[card].name, " has been idle for over ", how_long, rest)});
    };
    if (use.last_busy_window >= use.cards[card].idle_since) {
      notify(LeaseNotice::kIdleGpu,
             " while the lease's processes keep the CPU busy; check that they use it");
    }
    const auto wanted = wanted_since_.find(card);
    if (wanted != wanted_since_.end() && HasLasted(wanted->second, kIdleAfter)) {
      any_wanted = true;
      notify(LeaseNotice::kIdleWhileWaiting,
             " while other requests wait for it; use it, or end the lease");
    }
  }
  // A command that works on some of its GPUs is never stopped for the others.
  if (!any_wanted || !all_idle) return use.idle_while_waiting.reset();
  if (!use.idle_while_waiting.has_value()) {
    use.idle_while_waiting = {"its GPUs were idle while other requests waited for them",
                              env_.executor.Now()};
  }
  WarnOfStop(record, *use.idle_while_waiting, env_.options.waste.stop_idle_while_waiting,
             "it uses a GPU, or nobody waits any more");
}

void UseMonitor::FindForgotten(LeaseRecord& record, LeaseUse& use) const {
  const GpuProcess* largest = nullptr;
  int64_t bytes = 0;
  bool cpu_seen = true;
  for (const int card : record.cards) {
    for (const CardUser& user : cards_.UsersOf(card)) {
      if (user.lease != &record) continue;
      const GpuProcess& process = *user.process;
      if (largest == nullptr || process.memory_bytes > largest->memory_bytes) largest = &process;
      bytes += process.memory_bytes.value_or(0);
      cpu_seen = cpu_seen && (record.family.holder || table_.Find(process.pid) != nullptr);
    }
  }
  if (largest == nullptr || !cpu_seen || record.lease.idle_for < Patience(kForgottenAfter) ||
      !HasLasted(use.cpu_quiet_since, kForgottenAfter)) {
    return use.forgotten.reset();
  }
  if (!use.forgotten.has_value()) {
    use.forgotten = {
        absl::StrCat(ProcessText(*largest), " holds ", bytes > 0 ? BytesText(bytes) + " of " : "",
                     "GPU memory, but has used neither GPU nor CPU for over ",
                     LengthText(Patience(kForgottenAfter))),
        env_.executor.Now()};
  }
  record.lease.notices.push_back(
      {LeaseNotice::kForgotten, env_.cards[record.cards[0]].devices[0],
       absl::StrCat(use.forgotten->message, "; if it is a forgotten notebook, shut it down")});
  WarnOfStop(record, *use.forgotten, env_.options.waste.stop_forgotten, "it does some work");
}

void UseMonitor::FindOverrun(LeaseRecord& record, int card, CardUse& use) const {
  const int64_t share = record.lease.wish.memory_bytes;
  if (share == 0) return;
  const Time now = env_.executor.Now();
  int64_t bytes = 0;
  for (const CardUser& user : cards_.UsersOf(card)) {
    // Among several shares, a process that cannot be traced may be any of theirs.
    if (user.lease == &record &&
        (leases_.On(card).size() == 1 || IsTraced(record, *user.process))) {
      bytes += user.process->memory_bytes.value_or(0);
    }
  }
  Track(use.overrun_since, static_cast<double>(bytes) > kOverrunFactor * static_cast<double>(share),
        now);
  if (!use.overrun_since.has_value() ||
      now - *use.overrun_since <
          std::min<Clock::duration>(kOverrunAfter, Patience(kOverrunAfter))) {
    return use.overrun.reset();
  }
  if (!use.overrun.has_value()) {
    use.overrun = {absl::StrCat("the lease's processes took ", BytesText(bytes), " of ",
                                env_.cards[card].name, ", but its share is ", BytesText(share)),
                   now};
  }
  record.lease.notices.push_back(
      {LeaseNotice::kShareOverrun, env_.cards[card].devices[0],
       absl::StrCat(use.overrun->message,
                    "; others on that GPU may run out of memory, so use less or lease more")});
  WarnOfStop(record, *use.overrun, env_.options.waste.stop_overrun, "it keeps within its share");
}

// The server only asks. It is `lease run`, or the queue's runner, that stops its own command.
void UseMonitor::WarnOfStop(LeaseRecord& record, Episode& episode,
                            std::optional<Clock::duration> delay, std::string_view remedy) const {
  if (!delay.has_value() || !record.family.has_command) return;
  const Time now = env_.executor.Now();
  if (episode.warning.empty()) {
    episode.began = now;
    const auto stop_time =
        std::chrono::time_point_cast<WallTime::duration>(env_.processes.WallNow() + *delay);
    episode.warning =
        absl::StrCat("by this server's policy, the command will be stopped in ", LengthText(*delay),
                     " (at ", DateTimeText(absl::FromChrono(stop_time)), "), unless ", remedy);
  }
  record.lease.notices.push_back({.kind = LeaseNotice::kStopWarning, .message = episode.warning});
  if (now - episode.began < *delay) return;
  record.lease.notices.push_back(
      {.kind = LeaseNotice::kStop,
       .message = absl::StrCat("this server's policy asks for it, since ", episode.message)});
}

bool UseMonitor::IsTraced(const LeaseRecord& record, const GpuProcess& process) const {
  if (process.untraceable) return false;
  if (!record.lease.holder.has_value() && process.user == record.lease.owner) return true;
  return std::ranges::any_of(table_.Ancestry(process.pid), [&](ProcessKey key) {
    return record.family.Has(key) || record.family.holder == key;
  });
}

bool UseMonitor::HasLasted(std::optional<Time> since, Clock::duration usual) const {
  return since.has_value() && env_.executor.Now() - *since >= Patience(usual);
}

Clock::duration UseMonitor::Patience(Clock::duration usual) const {
  return env_.options.waste.idle_warning_after.value_or(usual);
}

}  // namespace gpuyard::server
