// The state of each card: who is on it, whether it is fit to lease, and its gate for graph jobs.
#pragma once

#include "server/leases/card_gate.h"
#include "server/leases/choice.h"
#include "server/leases/poller.h"

namespace gpuyard::server {

// A program that computes on a card.
struct CardUser {
  const GpuProcess* process;
  const LeaseRecord* lease;  // Null if it has none.
};

class CardTable {
 public:
  struct Slot {
    CardGate gate;
    std::string drain_cause;
    std::optional<Clock::time_point> failed_to_clear;
  };

  // `on_ready` runs whenever graph jobs have made way on a card.
  CardTable(const LeaseEnv& env, const LeaseTable& leases, const Poller& poller,
            const std::function<void()>& on_ready);

  Slot& operator[](int card) { return slots_[card]; }
  const Slot& operator[](int card) const { return slots_[card]; }
  // As they would be without the `ended` leases.
  std::vector<CardState> States(std::span<LeaseRecord* const> ended = {}) const;
  bool AnyInService() const;
  // Empty unless it is drained or faulty.
  std::string WhyOutOfService(int card) const;
  std::string WhyUnfit(int card) const;
  // What the holder of a lease on it should be told has gone wrong. Empty if nothing has.
  std::string FaultFor(const LeaseRecord& record, int card) const;
  bool UsersKnown(int card) const;
  std::vector<CardUser> UsersOf(int card) const;
  int64_t UsedBy(const LeaseRecord& record, int card) const;
  // False if the readings do not say.
  bool IsIdle(const LeaseRecord& record, int card) const;
  // Completes "until". Empty if nothing keeps the lease from ending.
  std::string WhatRemains(const LeaseRecord& record) const;

  // Brings the gates in line with the assignments, drains and readings.
  void SyncGates();
  // Has a faulty card tested at once, whatever errors it has had.
  void Retest(int card);
  void NoteSlowCards(const LeaseRecord& record);

 private:
  const GpuReading& ReadingOf(int card) const {
    return env_.readings.Of(env_.cards[card].devices[0]);
  }
  CardState StateOf(int card, std::span<LeaseRecord* const> ended) const;
  std::string WhyNoContext(int card) const;
  std::string WorkerFaultOf(int card) const;
  std::string WhoHas(int card) const;
  const LeaseRecord* OwnerOf(int card, const GpuProcess& process) const;

  const LeaseEnv& env_;
  const LeaseTable& leases_;
  const Poller& poller_;
  std::deque<Slot> slots_;
};

}  // namespace gpuyard::server
