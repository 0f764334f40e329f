// The lease manager's way from the queue to a grant.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/leases/lease_manager.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

// Nothing is granted on readings that are older.
constexpr std::chrono::milliseconds kReadingsStayFresh{50};
// More than this, held by no process that the driver lists, may be a program that it hides.
constexpr int64_t kMostUnexplainedBytes = 256 << 20;
constexpr size_t kEndedLeasesKept = 1000;
// Each grant moves the whole queue, so only those at its front hear of every move.
constexpr int32_t kPromptPlaces = 3;
constexpr std::chrono::seconds kNewsGap{1};
// Even a free GPU takes a moment to grant: it is read, its worker exits or is killed, and the lease
// is stored. These are the limits on that for a request that does not wait, and for a short wait.
constexpr std::chrono::seconds kNoWaitLimit{6};
constexpr std::chrono::seconds kShortestLimit{1};
// A card that failed to clear is the last choice for this long, and then while it has jobs.
constexpr std::chrono::minutes kSlowCardPenalty{2};

bool IsQueued(const LeaseRecord& record) { return record.phase == LeaseRecord::Phase::kQueued; }

int64_t DisplayBytes(const GpuReading& reading) {
  int64_t bytes = 0;
  if (!reading.processes.has_value()) return bytes;
  for (const GpuProcess& process : *reading.processes) {
    if (process.kind == GpuProcess::Kind::kDisplay) bytes += process.memory_bytes.value_or(0);
  }
  return bytes;
}

// A reading is of one part of a split card.
int64_t OutsideBytes(const Card& card, const GpuReading& reading) {
  return reading.outside_bytes.value_or(0) * std::ssize(card.devices);
}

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

std::vector<LeaseRecord*> LeaseManager::Queue() const {
  std::vector<LeaseRecord*> queue;
  for (const auto& [number, record] : records_) {
    if (!record->granted()) queue.push_back(record.get());
  }
  std::ranges::stable_sort(queue, {}, [](const LeaseRecord* record) {
    // A shell may still use the GPUs of a lease that it gave up, so nobody else may get them.
    return std::tuple(IsQueued(*record), record->replacement.replaced.empty(), record->turn);
  });
  return queue;
}

uint64_t LeaseManager::NextTurn(const std::string& user) const {
  const auto served = next_turn_of_user_.find(user);
  uint64_t turn = std::max(current_turn_, served == next_turn_of_user_.end() ? 0 : served->second);
  for (const auto& [number, record] : records_) {
    if (record->granted() || record->lease.owner != user) continue;
    turn = std::max(turn, record->turn + record->demand.count);
  }
  return turn;
}

void LeaseManager::Serve() {
  if (stopping_) return;
  // Cards that have come free go back to the graph jobs first, which may take their turn.
  SyncGates();
  ReconsiderClearing();

  std::vector<LeaseRecord*> contenders;
  for (LeaseRecord* record : Queue()) {
    if (!IsQueued(*record) || !record->in_contention) continue;
    const absl::Status quota = record->over_quota ? CheckQuota(*record, {}) : absl::OkStatus();
    if (quota.ok()) {
      record->over_quota = false;
      contenders.push_back(record);
    } else if (!MakeWayFor(*record)) {
      Refuse(*record, quota);
    }
  }
  std::vector<Waiter> waiters;
  waiters.reserve(contenders.size());
  for (const LeaseRecord* record : contenders) {
    const bool is_late = record->wait && executor_.Now() - record->arrival >= *record->wait;
    waiters.push_back({&record->demand, is_late && !MaySoonBeServed(*record)});
  }
  std::vector<CardState> states;
  for (int card = 0; card < std::ssize(cards_) && !waiters.empty(); ++card) {
    states.push_back(StateOf(card));
  }
  std::vector<Verdict> verdicts = ChooseCards(std::move(states), waiters, [this](int a, int b) {
    return readings_.Closeness(cards_[a].devices[0], cards_[b].devices[0]);
  });
  for (size_t i = 0; i < contenders.size(); ++i) {
    LeaseRecord& record = *contenders[i];
    record.lease.cause = verdicts[i].cause + OwnJobInTheWay(record);
    if (!verdicts[i].cards.empty()) {
      Assign(record, std::move(verdicts[i].cards));
    } else if (!MakeWayFor(record) && waiters[i].leaves_unless_served) {
      Refuse(record, NotServed(record));
    }
  }
  SyncGates();

  int32_t position = 0;
  for (LeaseRecord* record : Queue()) {
    record->lease.queue_position = ++position;
    if (record->phase == Phase::kClearing) StoreIfReady(*record);
    // A grant that comes at once needs no news before it.
    const bool held_up = IsQueued(*record)
                             ? record->in_contention
                             : executor_.Now() - record->clearing_since >= std::chrono::seconds(1);
    if (held_up) Tell(*record);
  }
}

// Gives up a lease of the request's own shell. Returns whether one is on its way out.
bool LeaseManager::MakeWayFor(LeaseRecord& request) {
  for (const LeaseRecord* record : shells_.Earlier(request)) {
    if (record->ending != Ending::kNone && WhatRemains(*record).empty()) return true;
  }
  LeaseRecord* spare = shells_.Spare(request);
  if (spare == nullptr) return false;
  // If the request then failed, its shell would go on to use GPUs that it no longer holds.
  if (request.wait.has_value() && Probe(request, shells_.Idle(request)).cards.empty()) return false;
  if (!spare->replacement.exported) request.replacement.replaced = spare->lease.id;
  BeginEnding(*spare, Ending::kFinished, "it had no job when its shell needed a GPU again");
  RequestRound();
  return true;
}

// What the request would get if it were alone in the queue, and these leases had ended.
Verdict LeaseManager::Probe(const LeaseRecord& request, std::span<LeaseRecord* const> ended) const {
  std::vector<CardState> states;
  states.reserve(cards_.size());
  for (int card = 0; card < std::ssize(cards_); ++card) states.push_back(StateOf(card, ended));
  const Waiter waiter{&request.demand};
  return ChooseCards(std::move(states), {&waiter, 1}, [](int, int) { return 0; })[0];
}

// True while it is still open whether a lease that is in the request's way has ended.
bool LeaseManager::MaySoonBeServed(const LeaseRecord& request) const {
  const auto may_end = [&](const LeaseRecord* record) {
    if (record->watcher.pending() || record->replacement.idle_since.has_value()) return true;
    if (record->ending != Ending::kNone && WhatRemains(*record).empty()) return true;
    // The reported processes have died, and the watcher has yet to say that none took over.
    const Family& family = record->family;
    return family.holder.has_value() && record->watcher.objects() && family.heirs.empty();
  };
  return std::ranges::any_of(request.demand.cards, [&](int card) {
    return std::ranges::any_of(slots_[card].leases, may_end);
  });
}

void LeaseManager::ReconsiderClearing() {
  const Clock::time_point now = executor_.Now();
  for (LeaseRecord* record : Queue()) {
    if (record->phase != Phase::kClearing) continue;
    if (std::ranges::any_of(record->cards, [&](int card) { return !WhyUnfit(card).empty(); })) {
      Unassign(*record);
    } else if (now - record->clearing_since >= kClearingPatience) {
      NoteSlowCards(*record);
      Unassign(*record);
    }
  }
}

void LeaseManager::NoteSlowCards(const LeaseRecord& record) {
  for (const int card : record.cards) {
    Slot& slot = slots_[card];
    if (!slot.gate.IsClearFor(record.lease.wish)) slot.failed_to_clear = executor_.Now();
  }
}

// It does not depend on a round, since a round may be what the request waits for.
void LeaseManager::RefuseOverdue() {
  bool refused = false;
  for (LeaseRecord* record : Queue()) {
    if (!record->wait.has_value()) continue;
    const Clock::duration limit = *record->wait == Clock::duration()
                                      ? kNoWaitLimit
                                      : std::max<Clock::duration>(*record->wait, kShortestLimit);
    if (executor_.Now() - record->arrival < limit) continue;
    record->lease.cause = WhatHoldsUp(*record);
    NoteSlowCards(*record);
    Refuse(*record, NotServed(*record));
    refused = true;
  }
  if (refused) Serve();
}

std::string LeaseManager::WhatHoldsUp(const LeaseRecord& request) const {
  if (request.phase == Phase::kStoring) return "the server is still writing it to its disk";
  for (const int card : request.cards) {
    const CardGate& gate = slots_[card].gate;
    if (gate.IsClearFor(request.lease.wish)) continue;
    return absl::StrCat(gate.has_jobs() ? "graph jobs are" : "the server's worker is",
                        " still making way on ", cards_[card].name);
  }
  if (IsQueued(request)) {
    if (request.in_contention && !request.over_quota) return request.lease.cause;
    if (std::string cause = Probe(request).cause; !cause.empty()) return cause;
    if (request.over_quota || shells_.AwaitsWatchers(request)) {
      return "the server is still checking whether this shell's earlier lease has a job";
    }
  }
  return "the server is still reading the GPUs and the machine's processes";
}

CardState LeaseManager::StateOf(int card, std::span<LeaseRecord* const> ended) const {
  const Slot& slot = slots_[card];
  const GpuReading& reading = ReadingOf(card);
  CardState state{.name = cards_[card].name,
                  .unfit = WhyUnfit(card),
                  .taken = WhoHas(card),
                  .shareable_bytes = cards_[card].memory_bytes - DisplayBytes(reading)};
  for (const LeaseRecord* record : slot.leases) {
    if (std::ranges::count(ended, record) > 0) continue;
    state.exclusive = state.exclusive || record->lease.wish.exclusive();
    state.shared_bytes += std::max(record->lease.wish.memory_bytes, UsedBy(*record, card));
  }
  const bool unexplained =
      slot.leases.empty() &&
      OutsideBytes(cards_[card], reading) - DisplayBytes(reading) > kMostUnexplainedBytes;
  if (slot.gate.has_jobs()) state.burden = CardState::kBusy;
  if (!TenantsKnown(card) || unexplained) state.burden = CardState::kDoubtful;
  if (slot.failed_to_clear.has_value() &&
      (slot.gate.has_jobs() || executor_.Now() - *slot.failed_to_clear < kSlowCardPenalty)) {
    state.burden = CardState::kSlowToClear;
  }
  return state;
}

std::string LeaseManager::WhyOutOfService(int card) const {
  const std::string& fault = ReadingOf(card).fault;
  return fault.empty() ? slots_[card].drain_cause : absl::StrCat("faulty: ", fault);
}

// The scheduler withholds such a card itself, and tests it only while no one else does.
std::string LeaseManager::WorkerFaultOf(int card) const {
  for (const int32_t device : cards_[card].devices) {
    if (std::string fault = sharing_.FaultOf(device); !fault.empty()) return fault;
  }
  return "";
}

bool LeaseManager::CanGrant() const {
  if (!CheckAvailable().ok()) return false;
  for (int card = 0; card < std::ssize(cards_); ++card) {
    if (cards_[card].fault.empty() && WhyOutOfService(card).empty() &&
        WorkerFaultOf(card).empty()) {
      return true;
    }
  }
  return false;
}

std::string LeaseManager::WhyUnfit(int card) const {
  if (std::string cause = WhyOutOfService(card); !cause.empty()) return cause;
  if (std::string fault = WorkerFaultOf(card); !fault.empty()) return fault;
  for (const Tenant& tenant : TenantsOf(card)) {
    if (tenant.lease == nullptr) return absl::StrCat("occupied by ", ProcessText(*tenant.process));
  }
  return "";
}

std::string LeaseManager::WhoHas(int card) const {
  const std::vector<LeaseRecord*>& leases = slots_[card].leases;
  if (leases.empty()) return "";
  const LeaseRecord& first = *leases[0];
  if (!first.lease.wish.exclusive()) {
    std::set<std::string_view> owners;
    for (const LeaseRecord* record : leases) owners.insert(record->lease.owner);
    return absl::StrCat("shared by ", absl::StrJoin(owners, ", "));
  }
  const std::string remains = first.ending == Ending::kNone ? "" : WhatRemains(first);
  return absl::StrCat("leased to ", first.lease.owner, remains.empty() ? "" : " until ", remains);
}

int64_t LeaseManager::UsedBy(const LeaseRecord& record, int card) const {
  int64_t bytes = 0;
  for (const Tenant& tenant : TenantsOf(card)) {
    if (tenant.lease == &record) bytes += tenant.process->memory_bytes.value_or(0);
  }
  return bytes;
}

// A program keeps its CUDA context until it exits, so a lease that it has released stays ending.
// Nobody else can have those cards, and it must not wait for itself.
void LeaseManager::TakeBackOwnCards(LeaseRecord& record) {
  if (!record.family.holder.has_value() || !record.lease.wish.exclusive()) return;
  for (const auto& [number, old] : records_) {
    if (old->ending != Ending::kFinished || old->family.has_command || old->watcher.objects() ||
        old->family.Keeper(table_) != nullptr || !old->lease.wish.exclusive() ||
        old->family.holder != record.family.holder || old->lease.owner != record.lease.owner) {
      continue;
    }
    std::vector<int> cards = record.demand.cards;
    std::erase_if(cards, [&](int card) {
      return !WhyUnfit(card).empty() || std::ranges::none_of(TenantsOf(card), [&](Tenant tenant) {
        return tenant.lease == old.get() && tenant.process->pid == record.family.holder->pid;
      });
    });
    if (std::ssize(cards) < record.demand.count) continue;
    cards.resize(record.demand.count);
    Remove(*old);
    return Assign(record, std::move(cards));
  }
}

void LeaseManager::Assign(LeaseRecord& record, std::vector<int> cards) {
  record.phase = Phase::kClearing;
  record.clearing_since = executor_.Now();
  record.cards = std::move(cards);
  for (const int card : record.cards) slots_[card].leases.push_back(&record);
  record.lease.cause =
      absl::StrCat("graph jobs are making way on ",
                   absl::StrJoin(record.cards, ", ",
                                 [&](std::string* out, int card) { *out += cards_[card].name; }));
}

void LeaseManager::Unassign(LeaseRecord& record) {
  for (const int card : record.cards) std::erase(slots_[card].leases, &record);
  record.cards.clear();
  record.phase = Phase::kQueued;
}

void LeaseManager::SyncGates() {
  for (int card = 0; card < std::ssize(cards_); ++card) {
    Slot& slot = slots_[card];
    std::string cause = WhyOutOfService(card);
    bool for_lease = false;
    int64_t promised = 0;
    int64_t unallocated = 0;
    for (const LeaseRecord* record : slot.leases) {
      const int64_t share = record->lease.wish.memory_bytes;
      if (share == 0) {
        cause = absl::StrCat("leased to ", record->lease.owner);
        for_lease = true;
      }
      promised += share;
      unallocated += std::max<int64_t>(0, share - UsedBy(*record, card));
    }
    const auto of_unknown_size = [](Tenant tenant) { return !tenant.process->memory_bytes; };
    if (promised > 0 &&
        (!TenantsKnown(card) || std::ranges::any_of(TenantsOf(card), of_unknown_size))) {
      unallocated = std::max<int64_t>(0, promised - OutsideBytes(cards_[card], ReadingOf(card)));
    }
    slot.gate.SetCause(std::move(cause), for_lease);
    slot.gate.SetClaim(unallocated);
  }
}

void LeaseManager::StoreIfReady(LeaseRecord& record) {
  for (const int card : record.cards) {
    if (!slots_[card].gate.IsClearFor(record.lease.wish)) return;
  }
  if (!last_refresh_.has_value() || executor_.Now() - *last_refresh_ > kReadingsStayFresh) {
    return RequestRound();
  }
  record.phase = Phase::kStoring;
  for (const int card : record.cards) {
    record.uuids.push_back(cards_[card].uuid);
    slots_[card].failed_to_clear.reset();
  }
  const WallTime now = processes_.WallNow();
  record.lease.grant_time = now;
  if (record.duration.has_value()) record.term_ends = now + *record.duration;
  Save(record, [this, id = record.lease.id](const absl::Status& status) {
    LeaseRecord* stored = Find(id);
    if (stored == nullptr) return;
    status.ok() ? Grant(*stored) : Refuse(*stored, NotStored(status));
    Serve();
  });
}

void LeaseManager::Grant(LeaseRecord& record) {
  Lease& lease = record.lease;
  record.phase = Phase::kGranted;
  lease.state = Lease::State::kHeld;
  lease.cause.clear();
  lease.queue_position = 0;
  for (const int card : record.cards) lease.gpus.push_back(cards_[card].devices[0]);
  UpdateExpiry(record);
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
  for (const auto& on_change : subscribers_) on_change(lease);
  Tell(record);
}

void LeaseManager::UpdateExpiry(LeaseRecord& record) {
  record.lease.expire_time = record.term_ends;
  if (!options_.max_length.has_value()) return;
  const WallTime cap = *record.lease.grant_time + *options_.max_length;
  record.lease.expire_time = std::min(cap, record.term_ends.value_or(cap));
}

void LeaseManager::Tell(LeaseRecord& record) {
  std::pair news(record.lease.queue_position, record.lease.cause);
  if (!record.granted() && news == record.last_told) return;
  const bool heard_lately =
      record.last_told.first != 0 && executor_.Now() - record.told_at < kNewsGap;
  if (record.lease.queue_position > kPromptPlaces && heard_lately) return;
  record.last_told = std::move(news);
  record.told_at = executor_.Now();
  for (const auto& [ticket, listener] : record.listeners) {
    executor_.Post([listener, lease = record.lease, key = record.key] { listener(lease, key); });
  }
  if (record.granted()) record.listeners.clear();
}

void LeaseManager::Refuse(LeaseRecord& record, const absl::Status& status) {
  for (const auto& [ticket, listener] : record.listeners) {
    executor_.Post([listener, status] { listener(status, ""); });
  }
  record.lease.cause = status.message();
  record.lease.grant_time.reset();
  Remove(record);
}

void LeaseManager::Remove(LeaseRecord& record) {
  if (record.phase >= Phase::kStoring) Forget(record.lease.id);
  if (record.granted()) {
    LogInfo(
        "lease ended",
        {{"lease", record.lease.id}, {"user", record.lease.owner}, {"cause", record.lease.cause}});
  }
  Unassign(record);
  record.watcher.GiveUp();
  if (ended_.size() == kEndedLeasesKept) ended_.pop_front();
  Lease& lease = ended_.emplace_back(std::move(record.lease));
  lease.state = Lease::State::kEnded;
  lease.queue_position = 0;
  lease.notices.clear();
  by_id_.erase(lease.id);
  records_.erase(records_.find(record.number));
  for (const auto& on_change : subscribers_) on_change(lease);
}

}  // namespace gpuyard::server
