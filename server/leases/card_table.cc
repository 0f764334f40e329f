#include "server/leases/card_table.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "common/users_file.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

// More than this, held by no process that the driver lists, may be a program that it hides.
constexpr int64_t kMostUnexplainedBytes = 256 << 20;
// A card that failed to clear is the last choice for this long, and then while it has jobs.
constexpr std::chrono::minutes kSlowCardPenalty{2};

// What the desktop and the MPS server hold, which they may.
int64_t DisplayBytes(const GpuReading& reading) {
  int64_t bytes = 0;
  if (!reading.processes.has_value()) return bytes;
  for (const GpuProcess& process : *reading.processes) {
    if (process.kind == GpuProcess::Kind::kDisplay ||
        process.kind == GpuProcess::Kind::kMpsServer) {
      bytes += process.memory_bytes.value_or(0);
    }
  }
  return bytes;
}

// A reading is of one part of a split card.
int64_t OutsideBytes(const Card& card, const GpuReading& reading) {
  return reading.outside_bytes.value_or(0) * std::ssize(card.devices);
}

}  // namespace

CardTable::CardTable(const LeaseEnv& env, const LeaseTable& leases, const Poller& poller,
                     const std::function<void()>& on_ready)
    : env_(env), leases_(leases), poller_(poller) {
  for (const Card& card : env.cards) {
    slots_.push_back({.gate = CardGate(env.executor, env.sharing, card.devices, on_ready)});
  }
}

std::vector<CardState> CardTable::States(std::span<LeaseRecord* const> ended) const {
  std::vector<CardState> states(slots_.size());
  for (int card = 0; card < std::ssize(slots_); ++card) states[card] = StateOf(card, ended);
  return states;
}

CardState CardTable::StateOf(int card, std::span<LeaseRecord* const> ended) const {
  const Slot& slot = slots_[card];
  const GpuReading& reading = ReadingOf(card);
  CardState state{.name = env_.cards[card].name,
                  .unfit = WhyUnfit(card),
                  .taken = WhoHas(card),
                  .shareable_bytes = env_.cards[card].memory_bytes - DisplayBytes(reading)};
  for (const LeaseRecord* record : leases_.On(card)) {
    if (std::ranges::count(ended, record) > 0) continue;
    state.exclusive = state.exclusive || record->lease.wish.exclusive();
    state.shared_bytes += std::max(record->lease.wish.memory_bytes, UsedBy(*record, card));
  }
  const bool unexplained =
      leases_.On(card).empty() &&
      OutsideBytes(env_.cards[card], reading) - DisplayBytes(reading) > kMostUnexplainedBytes;
  if (slot.gate.has_jobs()) state.burden = CardState::kBusy;
  if (!UsersKnown(card) || unexplained) state.burden = CardState::kDoubtful;
  if (slot.failed_to_clear.has_value() &&
      (slot.gate.has_jobs() || env_.executor.Now() - *slot.failed_to_clear < kSlowCardPenalty)) {
    state.burden = CardState::kSlowToClear;
  }
  return state;
}

std::string CardTable::WhyOutOfService(int card) const {
  const std::string& fault = ReadingOf(card).fault;
  return fault.empty() ? slots_[card].drain_cause : absl::StrCat("faulty: ", fault);
}

// Empty unless a program with no lease has the card's only context.
std::string CardTable::WhyNoContext(int card) const {
  if (!env_.cards[card].one_process_only) return "";
  const std::vector<CardUser> users = UsersOf(card);
  if (users.empty()) return "";
  return absl::StrCat("occupied by ", ProcessText(*users[0].process),
                      ", and its compute mode allows one process");
}

// The scheduler withholds such a card itself, and tests it only while no one else does.
std::string CardTable::WorkerFaultOf(int card) const {
  for (const int32_t device : env_.cards[card].devices) {
    if (std::string fault = env_.sharing.FaultOf(device); !fault.empty()) return fault;
  }
  return "";
}

bool CardTable::AnyInService() const {
  for (int card = 0; card < std::ssize(env_.cards); ++card) {
    if (env_.cards[card].fault.empty() && WhyOutOfService(card).empty() &&
        WorkerFaultOf(card).empty()) {
      return true;
    }
  }
  return false;
}

std::string CardTable::WhyUnfit(int card) const {
  if (std::string cause = WhyOutOfService(card); !cause.empty()) return cause;
  if (std::string fault = WorkerFaultOf(card); !fault.empty()) return fault;
  for (const CardUser& user : UsersOf(card)) {
    if (user.lease == nullptr) return absl::StrCat("occupied by ", ProcessText(*user.process));
  }
  return "";
}

std::string CardTable::FaultFor(const LeaseRecord& record, int card) const {
  const std::string& fault = ReadingOf(card).fault;
  // Beside a share, a worker may have failed for reasons of its own.
  return fault.empty() && record.lease.wish.exclusive() ? WorkerFaultOf(card) : fault;
}

std::string CardTable::WhoHas(int card) const {
  const std::vector<LeaseRecord*>& leases = leases_.On(card);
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

int64_t CardTable::UsedBy(const LeaseRecord& record, int card) const {
  int64_t bytes = 0;
  for (const CardUser& user : UsersOf(card)) {
    if (user.lease == &record) bytes += user.process->memory_bytes.value_or(0);
  }
  return bytes;
}

bool CardTable::IsIdle(const LeaseRecord& record, int card) const {
  const std::optional<int32_t> utilization = ReadingOf(card).utilization_percent;
  if (utilization.has_value() && (*utilization == 0 || record.lease.wish.exclusive())) {
    return *utilization == 0;
  }
  return UsersKnown(card) && std::ranges::count(UsersOf(card), &record, &CardUser::lease) == 0;
}

std::string CardTable::WhatRemains(const LeaseRecord& record) const {
  bool all_known = true;
  for (const int card : record.cards) {
    all_known = all_known && UsersKnown(card);
    for (const CardUser& user : UsersOf(card)) {
      if (user.lease == &record) return absl::StrCat(ProcessText(*user.process), " leaves it");
    }
  }
  // Where the driver gives no list, any of its processes may be on the card.
  for (const ProcessKey key : record.seen_on_gpus) {
    if (all_known || !poller_.processes().Has(key)) continue;
    return absl::StrCat(SeenProcessText(*poller_.processes().Find(key.pid)), " ends");
  }
  if (record.ending == Ending::kRevoked) return "";
  const Family& family = record.family;
  if (const SeenProcess* job =
          all_known ? family.Keeper(poller_.processes()) : family.AnyJob(poller_.processes())) {
    return absl::StrCat(SeenProcessText(*job), " ends");
  }
  return record.watcher.objects() ? "the processes that were given it have ended" : "";
}

bool CardTable::UsersKnown(int card) const {
  return env_.cards[card].emulated || ReadingOf(card).processes.has_value();
}

std::vector<CardUser> CardTable::UsersOf(int card) const {
  std::vector<CardUser> users;
  const GpuReading& reading = ReadingOf(card);
  if (!reading.processes.has_value()) return users;
  for (const GpuProcess& process : *reading.processes) {
    if (process.kind != GpuProcess::Kind::kCompute) continue;
    users.push_back({&process, OwnerOf(card, process)});
  }
  return users;
}

const LeaseRecord* CardTable::OwnerOf(int card, const GpuProcess& process) const {
  const std::vector<LeaseRecord*>& leases = leases_.On(card);
  if (leases.empty()) return nullptr;
  const std::vector<ProcessKey> ancestry = poller_.processes().Ancestry(process.pid);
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
    if (ancestry.empty() || process.untraceable || record->lease.by_heartbeat) return record;
    const std::string& owner = record->lease.owner;
    if (!record->lease.holder && (process.user == owner || owner == kAnonymous)) return record;
  }
  return nullptr;
}

void CardTable::SyncGates() {
  for (int card = 0; card < std::ssize(env_.cards); ++card) {
    Slot& slot = slots_[card];
    const GpuReading& reading = ReadingOf(card);
    for (const int32_t device : env_.cards[card].devices) {
      env_.sharing.SetDriverFault(device, reading.fault_may_pass ? "" : reading.fault);
    }
    std::string cause = WhyOutOfService(card);
    if (cause.empty()) cause = WhyNoContext(card);
    bool for_lease = false;
    int64_t promised = 0;
    int64_t unallocated = 0;
    for (const LeaseRecord* record : leases_.On(card)) {
      const int64_t share = record->lease.wish.memory_bytes;
      if (share == 0) {
        cause = absl::StrCat("leased to ", record->lease.owner);
        for_lease = true;
      }
      promised += share;
      unallocated += std::max<int64_t>(0, share - UsedBy(*record, card));
    }
    const auto of_unknown_size = [](CardUser user) { return !user.process->memory_bytes; };
    if (promised > 0 &&
        (!UsersKnown(card) || std::ranges::any_of(UsersOf(card), of_unknown_size))) {
      unallocated = std::max<int64_t>(0, promised - OutsideBytes(env_.cards[card], reading));
    }
    slot.gate.SetCause(std::move(cause), for_lease);
    slot.gate.SetClaim(unallocated);
  }
}

void CardTable::Retest(int card) {
  env_.readings.ExcuseErrors(env_.cards[card].devices[0]);
  SyncGates();
  for (const int32_t device : env_.cards[card].devices) env_.sharing.TestSoon(device);
}

void CardTable::NoteSlowCards(const LeaseRecord& record) {
  for (const int card : record.cards) {
    Slot& slot = slots_[card];
    if (!slot.gate.IsClearFor(record.lease.wish)) slot.failed_to_clear = env_.executor.Now();
  }
}

}  // namespace gpuyard::server
