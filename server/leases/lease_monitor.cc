#include "server/leases/lease_monitor.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "server/leases/lease_ends.h"
#include "server/leases/wording.h"

namespace gpuyard::server {

constexpr std::chrono::seconds kConfirmWithin{15};
constexpr std::chrono::seconds kLongestSilence{10};
// A build that starts many processes would otherwise write to the disk in every round.
constexpr std::chrono::seconds kFamilySaveGap{5};

void LeaseMonitor::Review(const PollRound& round) {
  if (round.scanned) FollowProcesses(round);

  use_.BeginRound();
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
  std::erase_if(lease.notices,
                [](const LeaseNotice& it) { return it.kind != LeaseNotice::kReplaced; });
  EnforceEnd(env_, bookings_, record);
  NoteProcessesOnGpus(record);
  use_.Watch(record, elapsed);
  const std::optional<Clock::duration> reclaim_after = env_.options.reclaim_idle_after;
  if (reclaim_after.has_value() && lease.idle_for >= reclaim_after) {
    record.BeginEnding(Ending::kRevoked,
                       absl::StrCat("it was idle for ", LengthText(*reclaim_after)));
  }
  if (record.ending != Ending::kNone) {
    lease.notices.push_back(
        {.kind = LeaseNotice::kEnding,
         .message = absl::StrCat("the lease is ending, since ", lease.cause,
                                 "; its GPUs go to others once its processes have left them")});
  }
}

void LeaseMonitor::NoteProcessesOnGpus(LeaseRecord& record) {
  std::erase_if(record.seen_on_gpus, [&](ProcessKey key) {
    return !table_.Has(key) ||
           std::ranges::all_of(record.cards, [&](int card) { return cards_.UsersKnown(card); });
  });
  for (const int card : record.cards) {
    for (const CardUser& user : cards_.UsersOf(card)) {
      if (user.lease != &record) continue;
      record.replacement.used = true;
      const SeenProcess* seen =
          user.process->untraceable ? nullptr : table_.Find(user.process->pid);
      if (seen != nullptr) record.seen_on_gpus.insert(seen->key);
    }
  }
}

}  // namespace gpuyard::server
