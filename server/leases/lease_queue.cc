#include "server/leases/lease_queue.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/leases/lease_limits.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

// Nothing is granted on readings that are older.
constexpr std::chrono::milliseconds kReadingsStayFresh{50};
// Each grant moves the whole queue, so only those at its front hear of every move.
constexpr int32_t kPromptPlaces = 3;
constexpr std::chrono::seconds kNewsGap{1};
// A lease whose cards take this long to clear chooses again.
constexpr std::chrono::seconds kClearingPatience{30};
// Even a free GPU takes a moment to grant: it is read, its worker exits or is killed, and the lease
// is stored. These are the limits on that for a request that does not wait, and for a short wait.
constexpr std::chrono::seconds kNoWaitLimit{6};
constexpr std::chrono::seconds kShortestLimit{1};

absl::Status NotServed(const LeaseRecord& record) {
  if (*record.wait == Clock::duration()) {
    return MakeError(absl::StatusCode::kResourceExhausted, "GPUS_TAKEN",
                     absl::StrCat("the lease would have to wait: ", record.lease.cause));
  }
  return MakeError(absl::StatusCode::kDeadlineExceeded, "LEASE_TIMEOUT",
                   absl::StrCat("the lease was not granted within ", LengthText(*record.wait), ": ",
                                record.lease.cause));
}

}  // namespace

uint64_t LeaseQueue::NextTurn(const std::string& user) const {
  const auto served = next_turn_of_user_.find(user);
  uint64_t turn = std::max(current_turn_, served == next_turn_of_user_.end() ? 0 : served->second);
  for (const auto& [number, record] : leases_.records()) {
    if (record->granted() || record->lease.owner != user) continue;
    turn = std::max(turn, record->turn + record->demand.count);
  }
  return turn;
}

void LeaseQueue::Enter(const PollRound& round) {
  for (LeaseRecord* record : leases_.Waiting()) {
    if (record->in_contention || record->first_round > round.number) continue;
    if (shells_.AwaitsWatchers(*record)) continue;
    record->in_contention = true;
    TakeBackOwnCards(*record);
  }
}

void LeaseQueue::Serve() {
  // Cards that have come free go back to the graph jobs first, which may take their turn.
  cards_.SyncGates();
  ReconsiderClearing();

  std::vector<LeaseRecord*> contenders;
  for (LeaseRecord* record : leases_.Waiting()) {
    if (!record->queued() || !record->in_contention) continue;
    const absl::Status quota =
        record->over_quota ? CheckLeaseQuota(env_.options, leases_, *record) : absl::OkStatus();
    if (quota.ok()) {
      record->over_quota = false;
      contenders.push_back(record);
    } else if (!MakeWayFor(*record)) {
      leases_.Refuse(*record, quota);
    }
  }
  std::vector<Waiter> waiters;
  waiters.reserve(contenders.size());
  for (const LeaseRecord* record : contenders) {
    const bool is_late = record->wait && env_.executor.Now() - record->arrival >= *record->wait;
    waiters.push_back({&record->demand, is_late && !MaySoonBeServed(*record)});
  }
  std::vector<CardState> states = waiters.empty() ? std::vector<CardState>() : cards_.States();
  const std::vector<CardChoice> choices =
      ChooseCards(std::move(states), waiters, [this](int a, int b) {
        return env_.readings.Closeness(env_.cards[a].devices[0], env_.cards[b].devices[0]);
      });
  for (size_t i = 0; i < contenders.size(); ++i) {
    LeaseRecord& record = *contenders[i];
    record.lease.cause = choices[i].cause + OwnJobInTheWay(record);
    if (!choices[i].cards.empty()) {
      Assign(record, choices[i].cards);
    } else if (!MakeWayFor(record) && waiters[i].leaves_unless_served) {
      leases_.Refuse(record, NotServed(record));
    }
  }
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

void LeaseQueue::ReconsiderClearing() {
  const Clock::time_point now = env_.executor.Now();
  for (LeaseRecord* record : leases_.Waiting()) {
    if (record->phase != Phase::kClearing) continue;
    if (std::ranges::any_of(record->cards,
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
  const Waiter waiter{&request.demand};
  return ChooseCards(cards_.States(ended), {&waiter, 1}, [](int, int) { return 0; })[0];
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
    if (request.in_contention && !request.over_quota) return request.lease.cause;
    if (std::string cause = Probe(request).cause; !cause.empty()) return cause;
    if (request.over_quota || shells_.AwaitsWatchers(request)) {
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
  if (record.duration.has_value()) record.term_ends = now + *record.duration;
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
  UpdateExpiry(env_.options, record);
  if (!record.replacement.replaced.empty()) {
    lease.notices.push_back(
        {.kind = LeaseNotice::kReplaced,
         .message = absl::StrCat("no other GPU could be had, so this lease replaces the shell's "
                                 "lease ",
                                 record.replacement.replaced,
                                 ", which had no job, and may have the same GPU; ask with --count "
                                 "for GPUs to use side by side")});
  }

  current_turn_ = std::max(current_turn_, record.turn);
  uint64_t& next_turn = next_turn_of_user_[lease.owner];
  next_turn = std::max(next_turn, record.turn + record.demand.count);

  LogInfo("lease granted",
          {{"lease", lease.id}, {"user", lease.owner}, {"gpus", absl::StrJoin(record.uuids, ",")}});
  leases_.Publish(lease);
  Tell(record);
}

void LeaseQueue::Tell(LeaseRecord& record) {
  std::pair news(record.lease.queue_position, record.lease.cause);
  if (!record.granted() && news == record.last_told) return;
  const bool heard_lately =
      record.last_told.first != 0 && env_.executor.Now() - record.told_at < kNewsGap;
  if (record.lease.queue_position > kPromptPlaces && heard_lately) return;
  record.last_told = std::move(news);
  record.told_at = env_.executor.Now();
  for (const auto& [ticket, listener] : record.listeners) {
    env_.executor.Post(
        [listener, lease = record.lease, key = record.key] { listener(lease, key); });
  }
  if (record.granted()) record.listeners.clear();
}

}  // namespace gpuyard::server
