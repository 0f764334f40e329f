// Takes each request from its turn in the queue to a grant, or to a refusal by its deadline.
#pragma once

#include "server/leases/card_table.h"
#include "server/leases/shell_leases.h"

namespace gpuyard::server {

class LeaseQueue {
 public:
  LeaseQueue(const LeaseEnv& env, LeaseTable& leases, Poller& poller, CardTable& cards,
             const ShellLeases& shells)
      : env_(env), leases_(leases), poller_(poller), cards_(cards), shells_(shells) {}

  uint64_t NextTurn(const std::string& user) const;
  // Lets the requests that this round has looked at contend for cards.
  void Enter(const PollRound& round);
  void Serve();
  void RefuseOverdue();
  // Gives a request's listeners its news, if it has any.
  void Tell(LeaseRecord& record);

 private:
  void ReconsiderClearing();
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
  // Start-time fair queueing: each GPU that a user asks for puts their next request a turn later.
  uint64_t current_turn_ = 0;
  std::map<std::string, uint64_t> next_turn_of_user_;
};

}  // namespace gpuyard::server
