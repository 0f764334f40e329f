#include "server/leases/lease_monitor.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "server/leases/wording.h"

namespace gpuyard::server {

constexpr std::chrono::seconds kConfirmWithin{15};
constexpr std::chrono::seconds kLongestSilence{10};
// A build that starts many processes would otherwise write to the disk in every round.
constexpr std::chrono::seconds kFamilySaveGap{5};
constexpr double kBusyCores = 0.5;

void LeaseMonitor::Review(const PollRound& round) {
  if (round.scanned) FollowProcesses(round);

  std::vector<LeaseRecord*> over;
  for (const auto& [number, record] : leases_.records()) {
    if (!record->granted() || record->first_round > round.number) continue;
    Watch(*record, round.elapsed);
    const bool followed = round.scanned || (!record->family.holder && !record->family.has_command);
    if (record->ending != Ending::kNone && followed && cards_.WhatRemains(*record).empty()) {
      over.push_back(record.get());
    }
  }
  // Older readings may have missed a process that is on the cards by now.
  if (round.fresh) {
    for (LeaseRecord* record : over) leases_.Remove(*record);
  } else if (!over.empty()) {
    poller_.Request();
  }
  for (const auto& [number, record] : leases_.records()) {
    if (!record->granted()) continue;
    if (record->version != record->stored_version ||
        (record->family_changed && env_.executor.Now() - record->last_saved >= kFamilySaveGap)) {
      leases_.Save(*record);
    }
  }
}

void LeaseMonitor::FollowProcesses(const PollRound& round) {
  for (LeaseRecord* record : leases_.Waiting()) {
    Family& family = record->family;
    if (record->first_round > round.number || !family.holder.has_value()) continue;
    if (!table_.Has(*family.holder)) leases_.Refuse(*record, HolderGone(family.holder->pid));
  }
  for (const auto& [number, record] : leases_.records()) {
    if (record->first_round > round.number || !record->replacement.allowed ||
        !record->family.holder.has_value() || record->family.of_shell) {
      continue;
    }
    std::vector<Family*> earlier;
    for (LeaseRecord* other : shells_.Earlier(*record)) {
      if (!other->family.of_shell) continue;
      earlier.push_back(&other->family);
      other->family_changed = true;
    }
    record->family.StartShellJobs(table_, record->asker_pid, earlier);
  }
  for (const auto& [number, record] : leases_.records()) {
    if (!record->granted() || record->first_round > round.number) continue;
    FollowFamily(*record);
  }
  const std::vector<LeaseRecord*> queue = leases_.Waiting();
  for (LeaseRecord* record : queue) {
    if (record->first_round > round.number) continue;
    // Nothing that starts before the grant is a job of it.
    if (record->family.of_shell && record->phase != Phase::kStoring) {
      record->family.since = table_.newest();
    }
    for (LeaseRecord* finished : shells_.Finished(*record)) {
      finished->BeginEnding(Ending::kFinished, "its jobs had ended when its shell asked again");
    }
  }
  for (LeaseRecord* record : shells_.Abandoned(queue, env_.executor.Now())) {
    record->BeginEnding(Ending::kFinished, "its shell had asked again, and another request waited");
  }
}

void LeaseMonitor::FollowFamily(LeaseRecord& record) {
  Family& family = record.family;
  Watcher& watcher = record.watcher;
  // A server that sees the holder would also see its watcher.
  const int32_t watcher_pid = watcher.pid().value_or(0);
  if (family.holder.has_value() && watcher_pid != 0 && table_.Find(watcher_pid) == nullptr) {
    watcher.GiveUp();
  }
  // Shares of one GPU have one UUID, so the watcher also reports the other shares' jobs.
  for (const ProcessKey process : std::set(watcher.reported())) {
    const auto has_it = [&](const LeaseRecord* it) { return it->family.members.contains(process); };
    const auto on_card = [&](int card) { return std::ranges::any_of(leases_.On(card), has_it); };
    if (has_it(&record) || std::ranges::none_of(record.cards, on_card)) continue;
    watcher.Disregard(process);
    family.heirs.erase(process);
  }
  const Family::Changes changes = family.Follow(
      table_, watcher.present() ? watcher.reported()
                                : family.FindMarked(table_, record.lease.id, record.uuids));
  if (changes.joined) record.family_changed = true;
  // Without a watcher, any command of the shell may have been a job.
  if (!watcher.present() && (changes.member_ended || !family.heirs.empty())) {
    record.replacement.used = true;
  }
  if (!family.holder.has_value()) return;
  if (watcher.objects() && family.heirs.empty()) watcher.Wake();
  if (table_.Has(*family.holder)) return;
  watcher.AskForLastLook();
  if (watcher.objects() || family.Keeper(table_) != nullptr) return;
  record.BeginEnding(Ending::kFinished,
                     family.has_command ? "its command has ended" : "its holder has ended");
}

void LeaseMonitor::Watch(LeaseRecord& record, Clock::duration elapsed) {
  Lease& lease = record.lease;
  record.silence += elapsed;
  record.watcher.Wait(elapsed, kLongestSilence);
  const bool command_lives = record.family.Keeper(table_) != nullptr;
  if (!record.confirmed && !command_lives && record.silence > kConfirmWithin) {
    record.BeginEnding(Ending::kSilent, "its grant was never confirmed");
  }
  if (record.confirmed && lease.by_heartbeat && !command_lives &&
      record.silence > kLongestSilence) {
    record.BeginEnding(Ending::kSilent, "its holder's heartbeat stopped");
  }
  const WallTime now = env_.processes.WallNow();
  if (record.term_ends.has_value() && now >= *record.term_ends) {
    record.watcher.AskForLastLook();
    record.BeginEnding(Ending::kFinished, "its time ran out");
  }
  if (env_.options.max_length.has_value() && now >= *lease.grant_time + *env_.options.max_length) {
    record.BeginEnding(Ending::kRevoked, lease.expire_time == record.term_ends
                                             ? "its time ran out"
                                             : absl::StrCat("it reached the server's limit of ",
                                                            LengthText(*env_.options.max_length)));
  }
  std::erase_if(lease.notices,
                [](const LeaseNotice& it) { return it.kind != LeaseNotice::kReplaced; });
  WatchUse(record);
  if (record.ending != Ending::kNone) {
    lease.notices.push_back(
        {.kind = LeaseNotice::kEnding,
         .message = absl::StrCat("the lease is ending, since ", lease.cause,
                                 "; its GPUs go to others once its processes have left them")});
  }
}

void LeaseMonitor::WatchUse(LeaseRecord& record) {
  const Clock::time_point now = env_.executor.Now();
  const double cpu_seconds = record.family.CpuSeconds(table_);
  std::optional<Clock::duration> all_idle_for;
  std::erase_if(record.seen_on_gpus, [&](ProcessKey key) {
    return !table_.Has(key) ||
           std::ranges::all_of(record.cards, [&](int card) { return cards_.UsersKnown(card); });
  });
  for (const int card : record.cards) {
    const auto notify = [&](std::string_view kind, std::string message) {
      record.lease.notices.push_back({kind, env_.cards[card].devices[0], std::move(message)});
    };
    if (const std::string fault = cards_.FaultFor(record, card); !fault.empty()) {
      notify(LeaseNotice::kGpuFaulty,
             absl::StrCat(env_.cards[card].name, " is faulty: ", fault,
                          "; check the results that it gave, and move to another GPU"));
    }
    if (const std::string& drain = cards_[card].drain_cause; !drain.empty()) {
      notify(LeaseNotice::kGpuDrained,
             absl::StrCat(env_.cards[card].name, " was ", drain,
                          "; the lease goes on, but release it when you can"));
    }
    for (const CardUser& user : cards_.UsersOf(card)) {
      const SeenProcess* seen =
          user.process->untraceable ? nullptr : table_.Find(user.process->pid);
      if (user.lease == &record && seen != nullptr) record.seen_on_gpus.insert(seen->key);
      if (user.lease == &record) record.replacement.used = true;
      if (user.lease != nullptr) continue;
      notify(LeaseNotice::kIntruder, absl::StrCat(ProcessText(*user.process), " is using ",
                                                  env_.cards[card].name, " without a lease"));
    }

    LeaseRecord::IdleWatch& watch = record.idle[card];
    if (!cards_.IsIdle(record, card)) {
      watch = {};
    } else if (!watch.idle_since.has_value()) {
      watch = {now, now, cpu_seconds};
    } else if (now - watch.window_start >= env_.options.idle_warning_after) {
      const double cores =
          (cpu_seconds - watch.cpu_seconds_at_start) / ToSeconds(now - watch.window_start);
      watch = {watch.idle_since, now, cpu_seconds, cores >= kBusyCores};
    }
    if (watch.cpu_was_busy) {
      notify(
          LeaseNotice::kIdleGpu,
          absl::StrCat(env_.cards[card].name, " has been idle for over ",
                       LengthText(env_.options.idle_warning_after),
                       " while the lease's processes keep the CPU busy; check that they use it"));
    }
    const Clock::duration idle_for = now - watch.idle_since.value_or(now);
    all_idle_for = std::min(idle_for, all_idle_for.value_or(idle_for));
  }
  if (env_.options.reclaim_idle_after.has_value() &&
      all_idle_for >= env_.options.reclaim_idle_after) {
    record.BeginEnding(
        Ending::kRevoked,
        absl::StrCat("it was idle for ", LengthText(*env_.options.reclaim_idle_after)));
  }
}

}  // namespace gpuyard::server
