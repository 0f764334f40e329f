#include "server/leases/lease_queue.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/leases/lease_ends.h"
#include "server/leases/lease_limits.h"
#include "server/leases/turns.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

// Nothing is granted on readings that are older.
constexpr std::chrono::milliseconds kReadingsStayFresh{50};
// Each grant moves the whole queue, so only those at its front hear of every move.
constexpr int32_t kPromptPlaces = 3;
constexpr std::chrono::seconds kNewsGap{1};
// An expected start that moves by less is no news.
constexpr std::chrono::seconds kStartNews{30};
// A lease whose cards take this long to clear chooses again.
constexpr std::chrono::seconds kClearingPatience{30};
// Even a free GPU takes a moment to grant: it is read, its worker exits or is killed, and the lease
// is stored. These are the limits on that for a request that does not wait, and for a short wait.
constexpr std::chrono::seconds kNoWaitLimit{6};
constexpr std::chrono::seconds kShortestLimit{1};

absl::Status NotServed(const LeaseRecord& record) {
  const std::optional<WallTime> start = record.lease.expected_start_time;
  const std::string cause = absl::StrCat(
      record.lease.cause, start.has_value() ? "; it would start by " + WallTimeText(*start) : "");
  if (*record.wait == Clock::duration()) {
    const std::string message = absl::StrCat("the lease would have to wait: ", cause);
    if (record.over_quota) return QuotaExceeded(message);
    return MakeError(absl::StatusCode::kResourceExhausted, "GPUS_TAKEN", message);
  }
  return MakeError(
      absl::StatusCode::kDeadlineExceeded, "LEASE_TIMEOUT",
      absl::StrCat("the lease was not granted within ", LengthText(*record.wait), ": ", cause));
}

}  // namespace

void LeaseQueue::Enter(const PollRound& round) {
  for (LeaseRecord* record : leases_.Waiting()) {
    if (record->in_contention || record->first_round > round.number) continue;
    if (record->absent_until.has_value() || shells_.AwaitsWatchers(*record)) continue;
    record->in_contention = true;
    TakeBackOwnCards(*record);
  }
}

void LeaseQueue::Serve() {
  // Cards that have come free go back to the graph jobs first, which may take their turn.
  cards_.SyncGates();
  ReconsiderClearing();
  AssignTurns(env_, leases_);
  ChooseAndAssign();
  cards_.SyncGates();

  int32_t position = 0;
  for (LeaseRecord* record : leases_.Waiting()) {
    record->lease.queue_position = ++position;
    if (record->phase == Phase::kClearing) StoreIfReady(*record);
    // A grant that comes at once needs no news before it.
    const bool held_up =
        record->queued() ? record->in_contention
                         : env_.executor.Now() - record->clearing_since >= std::chrono::seconds(1);
    if (held_up) Tell(*record);
  }
}

void LeaseQueue::ChooseAndAssign() {
  // A request from before a restart keeps its cards from others until it can take them itself.
  std::vector<LeaseRecord*> requests = leases_.Waiting();
  std::erase_if(requests, [](const LeaseRecord* record) {
    return !record->queued() || (!record->in_contention && record->place == Place::kUnstored);
  });
  why_idle_.clear();
  if (requests.empty()) return;
  SnapshotBuilder builder(env_, leases_, cards_, bookings_);
  for (const LeaseRecord* record : requests) {
    const bool is_late = record->in_contention && record->wait.has_value() &&
                         env_.executor.Now() - record->arrival >= *record->wait;
    builder.AddWaiter(*record, is_late && !MaySoonBeServed(*record));
  }
  Decision decision = ChooseCards(builder.snapshot(), ClosenessIn(env_));
  why_idle_ = std::move(decision.why_idle);
  std::vector<LeaseRecord*> waiting;
  for (size_t i = 0; i < requests.size(); ++i) {
    LeaseRecord& record = *requests[i];
    const CardChoice& choice = decision.choices[i];
    record.over_quota = choice.over_quota;
    record.lease.expected_start_time = choice.expected_start;
    if (!record.in_contention) continue;
    record.lease.cause = choice.cause + OwnJobInTheWay(record);
    if (!choice.cards.empty()) {
      record.gap_end = choice.gap_end;
      Assign(record, choice.cards);
    } else if (!MakeWayFor(record) && builder.snapshot().queue[i].leaves_unless_served) {
      leases_.Refuse(record, NotServed(record));
    } else {
      waiting.push_back(&record);
    }
  }
  leases_.SavePlaces(waiting, [this] {
    for (LeaseRecord* record : leases_.Waiting()) {
      if (record->queued() && record->in_contention) Tell(*record);
    }
  });
}

void LeaseQueue::ReconsiderClearing() {
  const Clock::time_point now = env_.executor.Now();
  for (LeaseRecord* record : leases_.Waiting()) {
    if (record->phase != Phase::kClearing) continue;
    // Clearing takes time, after which the lease may no longer end before a booking.
    const Booking* booking = record->took_own_cards ? nullptr : bookings_.NextAgainst(*record);
    const WallTime wall_now = env_.processes.WallNow();
    if ((booking != nullptr &&
         booking->start() < PlannedEnd(*record, wall_now).value_or(wall_now)) ||
        std::ranges::any_of(record->cards,
                            [&](int card) { return !cards_.WhyUnfit(card).empty(); })) {
      leases_.Unassign(*record);
    } else if (now - record->clearing_since >= kClearingPatience) {
      cards_.NoteSlowCards(*record);
      leases_.Unassign(*record);
    }
  }
}

// It does not depend on a round, since a round may be what the request waits for.
void LeaseQueue::RefuseOverdue() {
  bool refused = false;
  for (LeaseRecord* record : leases_.Waiting()) {
    if (record->absent_until.has_value() && env_.executor.Now() >= *record->absent_until) {
      leases_.Refuse(*record, absl::CancelledError("its caller did not come back after a restart"));
      refused = true;
      continue;
    }
    if (!record->wait.has_value()) continue;
    const Clock::duration limit = *record->wait == Clock::duration()
                                      ? kNoWaitLimit
                                      : std::max<Clock::duration>(*record->wait, kShortestLimit);
    if (env_.executor.Now() - record->arrival < limit) continue;
    record->lease.cause = WhatHoldsUp(*record);
    cards_.NoteSlowCards(*record);
    leases_.Refuse(*record, NotServed(*record));
    refused = true;
  }
  if (refused) Serve();
}

// Gives up a lease of the request's own shell. Returns whether one is on its way out.
bool LeaseQueue::MakeWayFor(LeaseRecord& request) {
  for (const LeaseRecord* record : shells_.Earlier(request)) {
    if (record->ending != Ending::kNone && cards_.WhatRemains(*record).empty()) return true;
  }
  LeaseRecord* spare = shells_.Spare(request);
  if (spare == nullptr) return false;
  // If the request then failed, its shell would go on to use GPUs that it no longer holds.
  if (request.wait.has_value() && Probe(request, shells_.Idle(request)).cards.empty()) return false;
  if (!spare->replacement.exported) request.replacement.replaced = spare->lease.id;
  spare->BeginEnding(Ending::kFinished, "it had no job when its shell needed a GPU again");
  poller_.Request();
  return true;
}

// What the request would get if it were alone in the queue, and these leases had ended.
CardChoice LeaseQueue::Probe(const LeaseRecord& request,
                             std::span<LeaseRecord* const> ended) const {
  SnapshotBuilder builder(env_, leases_, cards_, bookings_, ended);
  builder.AddWaiter(request, /*leaves_unless_served=*/true);
  return ChooseCards(builder.snapshot(), [](int, int) { return 0; }).choices[0];
}

// True while it is still open whether a lease that is in the request's way has ended.
bool LeaseQueue::MaySoonBeServed(const LeaseRecord& request) const {
  const auto may_end = [&](const LeaseRecord* record) {
    if (record->watcher.pending() || record->replacement.idle_since.has_value()) return true;
    if (record->ending != Ending::kNone && cards_.WhatRemains(*record).empty()) return true;
    // The reported processes have died, and the watcher has yet to say that none took over.
    const Family& family = record->family;
    return family.holder.has_value() && record->watcher.objects() && family.heirs.empty();
  };
  // Its shell's earlier leases may be on other cards, and still fill its quota.
  if (std::ranges::any_of(shells_.Earlier(request), may_end)) return true;
  return std::ranges::any_of(request.demand.cards, [&](int card) {
    return std::ranges::any_of(leases_.On(card), may_end);
  });
}

std::string LeaseQueue::WhatHoldsUp(const LeaseRecord& request) const {
  if (request.phase == Phase::kStoring) return "the server is still writing it to its disk";
  for (const int card : request.cards) {
    const CardGate& gate = cards_[card].gate;
    if (gate.IsClearFor(request.lease.wish)) continue;
    return absl::StrCat(gate.has_jobs() ? "graph jobs are" : "the server's worker is",
                        " still making way on ", env_.cards[card].name);
  }
  if (request.queued()) {
    if (request.in_contention) return request.lease.cause;
    if (std::string cause = Probe(request).cause; !cause.empty()) return cause;
    if (shells_.AwaitsWatchers(request)) {
      return "the server is still checking whether this shell's earlier lease has a job";
    }
  }
  return "the server is still reading the GPUs and the machine's processes";
}

// Empty unless an earlier lease of the same shell has one.
std::string LeaseQueue::OwnJobInTheWay(const LeaseRecord& next) const {
  for (const LeaseRecord* record : shells_.Earlier(next)) {
    const SeenProcess* job = record->family.AnyJob(poller_.processes());
    if (!record->granted() || job == nullptr) continue;
    return absl::StrCat("; this shell keeps lease ", record->lease.id, " while ",
                        SeenProcessText(*job), " runs");
  }
  return "";
}

// A program keeps its CUDA context until it exits, so a lease that it has released stays ending.
// Nobody else can have those cards, and it must not wait for itself.
void LeaseQueue::TakeBackOwnCards(LeaseRecord& record) {
  if (!record.family.holder.has_value() || !record.lease.wish.exclusive()) return;
  for (const auto& [number, old] : leases_.records()) {
    if (old->ending != Ending::kFinished || old->family.has_command || old->watcher.objects() ||
        old->family.Keeper(poller_.processes()) != nullptr || !old->lease.wish.exclusive() ||
        old->family.holder != record.family.holder || old->lease.owner != record.lease.owner) {
      continue;
    }
    std::vector<int> cards = record.demand.cards;
    std::erase_if(cards, [&](int card) {
      return !cards_.WhyUnfit(card).empty() ||
             std::ranges::none_of(cards_.UsersOf(card), [&](CardUser user) {
               return user.lease == old.get() && user.process->pid == record.family.holder->pid;
             });
    });
    if (std::ssize(cards) < record.demand.count) continue;
    cards.resize(record.demand.count);
    leases_.Remove(*old);
    record.took_own_cards = true;
    return Assign(record, cards);
  }
}

void LeaseQueue::Assign(LeaseRecord& record, const std::vector<int>& cards) {
  record.phase = Phase::kClearing;
  record.clearing_since = env_.executor.Now();
  for (const int card : cards) leases_.Assign(record, card);
  record.lease.cause = absl::StrCat(
      "graph jobs are making way on ",
      absl::StrJoin(record.cards, ", ",
                    [&](std::string* out, int card) { *out += env_.cards[card].name; }));
}

void LeaseQueue::StoreIfReady(LeaseRecord& record) {
  for (const int card : record.cards) {
    if (!cards_[card].gate.IsClearFor(record.lease.wish)) return;
  }
  const std::optional<Clock::time_point> read = poller_.last_refresh();
  if (!read || env_.executor.Now() - *read > kReadingsStayFresh) return poller_.Request();
  record.phase = Phase::kStoring;
  for (const int card : record.cards) {
    record.uuids.push_back(env_.cards[card].uuid);
    cards_[card].failed_to_clear.reset();
  }
  const WallTime now = env_.processes.WallNow();
  record.lease.grant_time = now;
  if (record.lease.time_limit.has_value())
    record.term_ends = now + *record.lease.time_limit + record.stop_grace;
  leases_.Save(record, [this, id = record.lease.id](const absl::Status& status) {
    LeaseRecord* stored = leases_.Find(id);
    if (stored == nullptr) return;
    status.ok() ? Grant(*stored) : leases_.Refuse(*stored, NotStored(status));
    Serve();
  });
}

void LeaseQueue::Grant(LeaseRecord& record) {
  Lease& lease = record.lease;
  record.phase = Phase::kGranted;
  lease.state = Lease::State::kHeld;
  lease.cause.clear();
  lease.queue_position = 0;
  for (const int card : record.cards) lease.gpus.push_back(env_.cards[card].devices[0]);
  EnforceEnd(env_, bookings_, record);
  if (!record.replacement.replaced.empty()) {
    lease.notices.push_back(
        {.kind = LeaseNotice::kReplaced,
         .message = absl::StrCat("no other GPU could be had, so this lease replaces the shell's "
                                 "lease ",
                                 record.replacement.replaced,
                                 ", which had no job, and may have the same GPU; ask with --count "
                                 "for GPUs to use side by side")});
  }

  leases_.AddUse(lease.owner, GrantCharge(env_, record));

  LogInfo("lease granted",
          {{"lease", lease.id}, {"user", lease.owner}, {"gpus", absl::StrJoin(record.uuids, ",")}});
  leases_.Publish(lease);
  Tell(record);
}

void LeaseQueue::Tell(LeaseRecord& record) {
  std::pair news(record.lease.queue_position, record.lease.cause);
  const std::optional<WallTime> start = record.lease.expected_start_time;
  const bool start_moved = start.has_value() && record.told_start.has_value()
                               ? std::chrono::abs(*start - *record.told_start) >= kStartNews
                               : start != record.told_start;
  if (!record.granted() && news == record.last_told && !start_moved) return;
  // A caller hears of its place only once a restart would keep it.
  if (record.queued() && record.place == Place::kStoring) return;
  const bool heard_lately =
      record.last_told.first != 0 && env_.executor.Now() - record.told_at < kNewsGap;
  if (record.lease.queue_position > kPromptPlaces && heard_lately) return;
  record.last_told = std::move(news);
  record.told_start = start;
  record.told_at = env_.executor.Now();
  for (const auto& [ticket, listener] : record.listeners) {
    env_.executor.Post(
        [listener, lease = record.lease, key = record.key] { listener(lease, key); });
  }
  if (record.granted()) record.listeners.clear();
}

}  // namespace gpuyard::server
