// Which waiting leases get which cards: a pure function.
#pragma once

#include <absl/functional/function_ref.h>

#include <span>
#include <string>
#include <vector>

#include "server/leases/cards.h"

namespace gpuyard::server {

struct CardState {
  // From the first choice to the last.
  enum Burden : int { kIdle, kBusy, kDoubtful, kSlowToClear };

  std::string name;
  // These two complete "it is". `unfit` is a cause that no lease's end will remove.
  std::string unfit;
  std::string taken;
  bool exclusive = false;
  int64_t shareable_bytes = 0;  // With no lease on it.
  int64_t shared_bytes = 0;
  Burden burden = kIdle;
};

struct Waiter {
  const Demand* demand;
  bool leaves_unless_served = false;
};

struct CardChoice {
  std::vector<int> cards;  // In granted order, or empty if it must wait.
  std::string cause;       // Why it must.
};

// Greater for two cards that are better connected.
using Closeness = absl::FunctionRef<int(int card, int other)>;

// A choice for each of the queue, in order. A waiter keeps the cards that it could use from those
// behind it, so that it cannot starve, unless too many are unfit for that to help it.
std::vector<CardChoice> ChooseCards(std::vector<CardState> cards, std::span<const Waiter> queue,
                                    Closeness closeness);

}  // namespace gpuyard::server
