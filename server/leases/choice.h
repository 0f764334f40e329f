// Which waiting leases get which cards, and which cards a booking gets: pure functions.
#pragma once

#include "server/leases/card_sets.h"
#include "server/leases/snapshot.h"

namespace gpuyard::server {

struct CardChoice {
  std::vector<int> cards;  // In granted order, or empty if it must wait.
  // If it goes ahead of a waiter, the time from which that one needs the cards.
  std::optional<WallTime> gap_end;

  std::string cause;  // Why it must wait.
  bool over_quota = false;
  std::optional<WallTime> expected_start;
};

struct Decision {
  std::vector<CardChoice> choices;    // For each of the queue.
  std::vector<std::string> why_idle;  // For each card. Empty unless it is free and is waited for.
};

// Serves the queue in order, with conservative backfill. Each request that must wait reserves the
// earliest time at which it could start, and one behind it starts only if it leaves those times
// free. So nothing starves. Those whose booking has begun go first, on its cards.
Decision ChooseCards(const Snapshot& snapshot, Closeness closeness);

// The cards to book for an account. It fails with BOOKING_CLASH, and names what is in the way.
absl::StatusOr<std::vector<int>> ChooseBookedCards(const Snapshot& snapshot, const Demand& demand,
                                                   const BookedTime& time,
                                                   absl::FunctionRef<bool(const Account&)> may_use,
                                                   Closeness closeness);

}  // namespace gpuyard::server
