// Takes each request from its turn in the queue to a grant, or to a refusal by its deadline.
#pragma once

#include "server/leases/shell_leases.h"
#include "server/leases/snapshot_builder.h"

namespace gpuyard::server {

class LeaseQueue {
 public:
  LeaseQueue(const LeaseEnv& env, LeaseTable& leases, Poller& poller, CardTable& cards,
             const ShellLeases& shells, const BookingTable& bookings)
      : env_(env),
        leases_(leases),
        poller_(poller),
        cards_(cards),
        shells_(shells),
        bookings_(bookings) {}

  // Lets the requests that this round has looked at contend for cards.
  void Enter(const PollRound& round);
  void Serve();
  void RefuseOverdue();
  // Gives a request's listeners its news, if it has any.
  void Tell(LeaseRecord& record);
  std::string WhyIdle(int card) const { return why_idle_.empty() ? "" : why_idle_[card]; }

 private:
  void ReconsiderClearing();
  void ChooseAndAssign();
  bool MakeWayFor(LeaseRecord& request);
  CardChoice Probe(const LeaseRecord& request, std::span<LeaseRecord* const> ended = {}) const;
  bool MaySoonBeServed(const LeaseRecord& request) const;
  std::string WhatHoldsUp(const LeaseRecord& request) const;
  std::string OwnJobInTheWay(const LeaseRecord& next) const;
  void TakeBackOwnCards(LeaseRecord& record);
  void Assign(LeaseRecord& record, const std::vector<int>& cards);
  void StoreIfReady(LeaseRecord& record);
  void Grant(LeaseRecord& record);

  const LeaseEnv& env_;
  LeaseTable& leases_;
  Poller& poller_;
  CardTable& cards_;
  const ShellLeases& shells_;
  const BookingTable& bookings_;
  std::vector<std::string> why_idle_;  // By card. Empty while nothing waits.
};

}  // namespace gpuyard::server
