// The lease manager's rounds, and a lease's way from its grant to its end.

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/users_file.h"
#include "server/leases/lease_manager.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

// Rounds come this often while leases wait, and otherwise once a second.
constexpr std::chrono::milliseconds kTick{250};
// Reading /proc hangs on a process that is stuck in a driver, and the queue must go on.
constexpr std::chrono::seconds kScanPatience{5};
// The rest of a gap between rounds is the server's own stall, and not the holder's silence.
constexpr std::chrono::seconds kLongestRoundGap{2};
// A build that starts many processes would otherwise write to the disk in every round.
constexpr std::chrono::seconds kFamilySaveGap{5};
constexpr double kBusyCores = 0.5;

}  // namespace

void LeaseManager::KeepTicking() {
  if (ticking_ || (records_.empty() && !round_.has_value())) return;
  ticking_ = true;
  executor_.PostAfter(kTick, [this] {
    ticking_ = false;
    RefuseOverdue();
    const Clock::time_point now = executor_.Now();
    if (round_.has_value()) {
      if (scanning_ && now - round_->began >= kScanPatience) EndRound(false);
    } else if (now - last_round_ >= std::chrono::seconds(1) || !Queue().empty()) {
      BeginRound(false);
    }
    KeepTicking();
  });
}

void LeaseManager::RequestRound(Action afterwards) {
  if (!requested_round_.has_value()) requested_round_.emplace();
  if (afterwards != nullptr) requested_round_->push_back(std::move(afterwards));
  if (!round_.has_value()) BeginRound(true);
}

void LeaseManager::BeginRound(bool fresh) {
  round_ = Round{.number = next_round_++, .fresh = fresh, .began = executor_.Now()};
  if (!fresh) return ScanProcesses();
  round_->afterwards = *std::exchange(requested_round_, std::nullopt);
  readings_.Refresh([this] { ScanProcesses(); });
}

void LeaseManager::ScanProcesses() {
  Processes::ScanScope scope{.marks_from = UINT64_MAX};
  bool needed = false;
  for (const auto& [number, record] : records_) {
    const Family& family = record->family;
    // A request's holder was looked at as it came.
    needed = needed || record->granted() || record->replacement.allowed ||
             (family.holder.has_value() && !round_->fresh);
    for (const ProcessKey member : family.members) scope.watched.insert(member.pid);
    for (const ProcessKey heir : family.heirs) scope.watched.insert(heir.pid);
    for (const ProcessKey asker : family.askers) scope.watched.insert(asker.pid);
    if (!family.holder.has_value()) continue;
    scope.watched.insert(family.holder->pid);
    if (record->granted() && !record->watcher.present()) {
      scope.marks_from =
          std::min(scope.marks_from, std::max(*family.holder, family.since).start_time);
    }
  }
  if (!needed || scanning_) return EndRound(false);
  scanning_ = true;
  executor_.Offload([this, scope = std::move(scope), number = round_->number] {
    executor_.Post([this, number, table = processes_.Scan(scope)]() mutable {
      scanning_ = false;
      if (!round_.has_value() || round_->number != number) return;
      // Without the server itself, it is not a true table.
      const bool sound = table.Find(self_.pid) != nullptr;
      if (sound) table_ = std::move(table);
      EndRound(sound);
    });
  });
}

void LeaseManager::EndRound(bool scanned) {
  const Clock::time_point now = executor_.Now();
  const Clock::duration elapsed =
      std::min<Clock::duration>(now - std::exchange(last_round_, now), kLongestRoundGap);
  if (round_->fresh) last_refresh_ = now;
  if (scanned) FollowProcesses();

  std::vector<LeaseRecord*> over;
  for (const auto& [number, record] : records_) {
    if (!record->granted() || record->first_round > round_->number) continue;
    Watch(*record, elapsed);
    const bool followed = scanned || (!record->family.holder && !record->family.has_command);
    if (record->ending != Ending::kNone && followed && WhatRemains(*record).empty()) {
      over.push_back(record.get());
    }
  }
  // Older readings may have missed a process that is on the cards by now.
  if (round_->fresh) {
    for (LeaseRecord* record : over) Remove(*record);
  } else if (!over.empty()) {
    RequestRound();
  }
  for (const auto& [number, record] : records_) {
    if (!record->granted()) continue;
    if (record->version != record->stored_version ||
        (record->family_changed && now - record->last_saved >= kFamilySaveGap)) {
      Save(*record);
    }
  }
  for (LeaseRecord* record : Queue()) {
    if (record->in_contention || record->first_round > round_->number) continue;
    if (shells_.AwaitsWatchers(*record)) continue;
    record->in_contention = true;
    TakeBackOwnCards(*record);
  }
  Serve();

  std::vector<Action> afterwards = std::move(round_->afterwards);
  round_.reset();
  for (Action& action : afterwards) action();
  if (requested_round_.has_value()) BeginRound(true);
}

void LeaseManager::FollowProcesses() {
  for (LeaseRecord* record : Queue()) {
    Family& family = record->family;
    if (record->first_round > round_->number || !family.holder.has_value()) continue;
    if (!table_.Has(*family.holder)) Refuse(*record, HolderGone(family.holder->pid));
  }
  for (const auto& [number, record] : records_) {
    if (record->first_round > round_->number || !record->replacement.allowed ||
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
  for (const auto& [number, record] : records_) {
    if (!record->granted() || record->first_round > round_->number) continue;
    FollowFamily(*record);
  }
  const std::vector<LeaseRecord*> queue = Queue();
  for (LeaseRecord* record : queue) {
    if (record->first_round > round_->number) continue;
    // Nothing that starts before the grant is a job of it.
    if (record->family.of_shell && record->phase != Phase::kStoring) {
      record->family.since = table_.newest();
    }
    for (LeaseRecord* finished : shells_.Finished(*record)) {
      BeginEnding(*finished, Ending::kFinished, "its jobs had ended when its shell asked again");
    }
  }
  for (LeaseRecord* record : shells_.Abandoned(queue, executor_.Now())) {
    BeginEnding(*record, Ending::kFinished,
                "its shell had asked again, and another request waited");
  }
}

void LeaseManager::FollowFamily(LeaseRecord& record) {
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
    const auto on_card = [&](int card) { return std::ranges::any_of(slots_[card].leases, has_it); };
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
  BeginEnding(record, Ending::kFinished,
              family.has_command ? "its command has ended" : "its holder has ended");
}

bool LeaseManager::HasNoJob(const LeaseRecord& record) const {
  return record.first_round < next_round_ && record.family.AnyJob(table_) == nullptr &&
         WhatRemains(record).empty();
}

// Empty unless an earlier lease of the same shell has one.
std::string LeaseManager::OwnJobInTheWay(const LeaseRecord& next) const {
  for (const LeaseRecord* record : shells_.Earlier(next)) {
    const SeenProcess* job = record->family.AnyJob(table_);
    if (!record->granted() || job == nullptr) continue;
    return absl::StrCat("; this shell keeps lease ", record->lease.id, " while ",
                        SeenProcessText(*job), " runs");
  }
  return "";
}

void LeaseManager::Watch(LeaseRecord& record, Clock::duration elapsed) {
  Lease& lease = record.lease;
  record.silence += elapsed;
  record.watcher.Wait(elapsed, kLongestSilence);
  const bool command_lives = record.family.Keeper(table_) != nullptr;
  if (!record.confirmed && !command_lives && record.silence > kConfirmWithin) {
    BeginEnding(record, Ending::kSilent, "its grant was never confirmed");
  }
  if (record.confirmed && lease.by_heartbeat && !command_lives &&
      record.silence > kLongestSilence) {
    BeginEnding(record, Ending::kSilent, "its holder's heartbeat stopped");
  }
  const WallTime now = processes_.WallNow();
  if (record.term_ends.has_value() && now >= *record.term_ends) {
    record.watcher.AskForLastLook();
    BeginEnding(record, Ending::kFinished, "its time ran out");
  }
  if (options_.max_length.has_value() && now >= *lease.grant_time + *options_.max_length) {
    BeginEnding(
        record, Ending::kRevoked,
        lease.expire_time == record.term_ends
            ? "its time ran out"
            : absl::StrCat("it reached the server's limit of ", LengthText(*options_.max_length)));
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

void LeaseManager::WatchUse(LeaseRecord& record) {
  const Clock::time_point now = executor_.Now();
  const double cpu_seconds = record.family.CpuSeconds(table_);
  std::optional<Clock::duration> all_idle_for;
  std::erase_if(record.seen_on_gpus, [&](ProcessKey key) {
    return !table_.Has(key) ||
           std::ranges::all_of(record.cards, [&](int card) { return TenantsKnown(card); });
  });
  for (const int card : record.cards) {
    const auto notify = [&](std::string_view kind, std::string message) {
      record.lease.notices.push_back({kind, cards_[card].devices[0], std::move(message)});
    };
    for (const Tenant& tenant : TenantsOf(card)) {
      const SeenProcess* seen = table_.Find(tenant.process->pid);
      if (tenant.lease == &record && seen != nullptr) record.seen_on_gpus.insert(seen->key);
      if (tenant.lease == &record) record.replacement.used = true;
      if (tenant.lease != nullptr) continue;
      notify(LeaseNotice::kIntruder, absl::StrCat(ProcessText(*tenant.process), " is using ",
                                                  cards_[card].name, " without a lease"));
    }

    LeaseRecord::IdleWatch& watch = record.idle[card];
    if (!IsIdle(record, card)) {
      watch = {};
    } else if (!watch.idle_since.has_value()) {
      watch = {now, now, cpu_seconds};
    } else if (now - watch.window_start >= options_.idle_warning_after) {
      const double cores =
          (cpu_seconds - watch.cpu_seconds_at_start) / ToSeconds(now - watch.window_start);
      watch = {watch.idle_since, now, cpu_seconds, cores >= kBusyCores};
    }
    if (watch.cpu_was_busy) {
      notify(
          LeaseNotice::kIdleGpu,
          absl::StrCat(cards_[card].name, " has been idle for over ",
                       LengthText(options_.idle_warning_after),
                       " while the lease's processes keep the CPU busy; check that they use it"));
    }
    const Clock::duration idle_for = now - watch.idle_since.value_or(now);
    all_idle_for = std::min(idle_for, all_idle_for.value_or(idle_for));
  }
  if (options_.reclaim_idle_after.has_value() && all_idle_for >= options_.reclaim_idle_after) {
    BeginEnding(record, Ending::kRevoked,
                absl::StrCat("it was idle for ", LengthText(*options_.reclaim_idle_after)));
  }
}

// False if the readings do not say.
bool LeaseManager::IsIdle(const LeaseRecord& record, int card) const {
  const std::optional<int32_t> utilization = ReadingOf(card).utilization_percent;
  if (utilization.has_value() && (*utilization == 0 || record.lease.wish.exclusive())) {
    return *utilization == 0;
  }
  return TenantsKnown(card) && std::ranges::count(TenantsOf(card), &record, &Tenant::lease) == 0;
}

void LeaseManager::BeginEnding(LeaseRecord& record, Ending ending, std::string cause) {
  if (ending <= record.ending) return;
  record.ending = ending;
  record.lease.state = Lease::State::kEnding;
  record.lease.cause = std::move(cause);
  ++record.version;
}

// Completes "until". Empty if nothing keeps the lease from ending.
std::string LeaseManager::WhatRemains(const LeaseRecord& record) const {
  bool all_known = true;
  for (const int card : record.cards) {
    all_known = all_known && TenantsKnown(card);
    for (const Tenant& tenant : TenantsOf(card)) {
      if (tenant.lease == &record) return absl::StrCat(ProcessText(*tenant.process), " leaves it");
    }
  }
  // Where the driver gives no list, any of its processes may be on the card.
  for (const ProcessKey key : record.seen_on_gpus) {
    if (all_known || !table_.Has(key)) continue;
    return absl::StrCat(SeenProcessText(*table_.Find(key.pid)), " ends");
  }
  if (record.ending == Ending::kRevoked) return "";
  const Family& family = record.family;
  if (const SeenProcess* job = all_known ? family.Keeper(table_) : family.AnyJob(table_)) {
    return absl::StrCat(SeenProcessText(*job), " ends");
  }
  return record.watcher.objects() ? "the processes that were given it have ended" : "";
}

bool LeaseManager::TenantsKnown(int card) const {
  return cards_[card].emulated || ReadingOf(card).processes.has_value();
}

std::vector<LeaseManager::Tenant> LeaseManager::TenantsOf(int card) const {
  std::vector<Tenant> tenants;
  const GpuReading& reading = ReadingOf(card);
  if (!reading.processes.has_value()) return tenants;
  for (const GpuProcess& process : *reading.processes) {
    if (process.kind != GpuProcess::Kind::kCompute) continue;
    tenants.push_back({&process, LandlordOf(card, process)});
  }
  return tenants;
}

const LeaseRecord* LeaseManager::LandlordOf(int card, const GpuProcess& process) const {
  const std::vector<LeaseRecord*>& leases = slots_[card].leases;
  if (leases.empty()) return nullptr;
  const std::vector<ProcessKey> ancestry = table_.Ancestry(process.pid);
  for (const ProcessKey ancestor : ancestry) {
    for (const LeaseRecord* record : leases) {
      if (record->family.Has(ancestor)) return record;
    }
    for (const LeaseRecord* record : leases) {
      if (record->family.holder == ancestor) return record;
    }
  }
  // What cannot be traced gets the benefit of the doubt.
  for (const LeaseRecord* record : leases) {
    if (!record->granted()) continue;
    if (ancestry.empty() || record->lease.by_heartbeat) return record;
    const std::string& owner = record->lease.owner;
    if (!record->lease.holder && (process.user == owner || owner == kAnonymous)) return record;
  }
  return nullptr;
}

}  // namespace gpuyard::server
