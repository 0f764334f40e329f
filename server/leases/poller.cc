#include "server/leases/poller.h"

#include <algorithm>

namespace gpuyard::server {

// Rounds come this often while leases wait, and otherwise once a second.
constexpr std::chrono::milliseconds kTick{250};
// Reading /proc hangs on a process that is stuck in a driver, and the queue must go on.
constexpr std::chrono::seconds kScanPatience{5};
// The rest of a gap between rounds is the server's own stall, and not the holder's silence.
constexpr std::chrono::seconds kLongestRoundGap{2};

void Poller::KeepTicking() {
  if (ticking_ || (leases_.records().empty() && !round_.has_value())) return;
  ticking_ = true;
  env_.executor.PostAfter(kTick, [this] {
    ticking_ = false;
    on_tick_();
    const Clock::time_point now = env_.executor.Now();
    if (round_.has_value()) {
      if (scanning_ && now - round_began_ >= kScanPatience) EndRound(false);
    } else if (now - last_round_ >= std::chrono::seconds(1) || !leases_.Waiting().empty()) {
      BeginRound(false);
    }
    KeepTicking();
  });
}

void Poller::Request(Action afterwards) {
  if (!requested_round_.has_value()) requested_round_.emplace();
  if (afterwards != nullptr) requested_round_->push_back(std::move(afterwards));
  if (!round_.has_value()) BeginRound(true);
}

void Poller::BeginRound(bool fresh) {
  round_ = PollRound{.number = next_round_++, .fresh = fresh};
  round_began_ = env_.executor.Now();
  if (!fresh) return ScanProcesses();
  afterwards_ = *std::exchange(requested_round_, std::nullopt);
  env_.readings.Refresh([this] { ScanProcesses(); });
}

void Poller::ScanProcesses() {
  Processes::ScanScope scope{.marks_from = UINT64_MAX};
  bool needed = false;
  for (const auto& [number, record] : leases_.records()) {
    const Family& family = record->family;
    // A request's holder was looked at as it came.
    needed = needed || record->granted() || record->replacement.allowed ||
             (family.holder.has_value() && !round_->fresh);
    for (const ProcessKey member : family.members) scope.watched.insert(member.pid);
    for (const ProcessKey heir : family.heirs) scope.watched.insert(heir.pid);
    for (const ProcessKey asker : family.askers) scope.watched.insert(asker.pid);
    for (const ProcessKey user : record->seen_on_gpus) scope.watched.insert(user.pid);
    if (!family.holder.has_value()) continue;
    scope.watched.insert(family.holder->pid);
    if (record->granted() && !record->watcher.present()) {
      scope.marks_from =
          std::min(scope.marks_from, std::max(*family.holder, family.since).start_time);
    }
  }
  if (!needed || scanning_) return EndRound(false);
  scanning_ = true;
  env_.executor.Offload([this, scope = std::move(scope), number = round_->number] {
    env_.executor.Post([this, number, table = env_.processes.Scan(scope)]() mutable {
      scanning_ = false;
      if (!round_.has_value() || round_->number != number) return;
      // Without the server itself, it is not a true table.
      const bool sound = table.Find(env_.self.pid) != nullptr;
      if (sound) table_ = std::move(table);
      EndRound(sound);
    });
  });
}

void Poller::EndRound(bool scanned) {
  const Clock::time_point now = env_.executor.Now();
  round_->scanned = scanned;
  round_->elapsed =
      std::min<Clock::duration>(now - std::exchange(last_round_, now), kLongestRoundGap);
  if (round_->fresh) last_refresh_ = now;
  on_round_(*round_);
  round_.reset();
  for (Action& action : std::exchange(afterwards_, {})) action();
  if (requested_round_.has_value()) BeginRound(true);
}

}  // namespace gpuyard::server
