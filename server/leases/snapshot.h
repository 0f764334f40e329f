// The machine and the queue at one moment, as plain data for the choices in choice.h.
#pragma once

#include <string>
#include <vector>

#include "server/leases/cards.h"
#include "server/leases/timeline.h"

namespace gpuyard::server {

// Quotas count in millionths of a GPU, so that sums of shares are exact.
inline constexpr int64_t kWholeGpu = 1'000'000;

// A lease's part of a card, in bytes, or of a quota.
struct Hold {
  int64_t amount = 0;
  // When it plans to end. Unset if it has no time limit, and so may end at any moment.
  std::optional<WallTime> planned_end;
  WallTime latest_end = kNever;
  int account = 0;
};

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
  std::vector<Hold> holds;
  std::vector<int> bookings;  // The earliest first.
};

struct QuotaState {
  std::string holder;  // Such as "ann" or "the group vision".
  std::string source;  // Where the admin has set it.
  int64_t limit = 0;
  std::vector<Hold> holds;
};

struct BookedTime {
  WallTime start;
  WallTime end;
  std::string_view text;  // Completes "it is".
};

struct Account {
  std::string user;
  std::vector<int> quotas;    // The user's own comes before those of groups.
  std::vector<int> bookings;  // Those that it may use.
};

struct Waiter {
  const Demand* demand;
  int account = 0;
  int64_t gpus = 0;  // What it counts for in a quota.
  std::optional<Clock::duration> time_limit;
  std::optional<Clock::duration> max_length;  // The admin's limit.
  bool has_quota = true;
  bool leaves_unless_served = false;
};

struct Snapshot {
  WallTime now;
  // A lease with no time limit gives way to a booking, but only after this much notice.
  Clock::duration booking_notice{};
  std::vector<CardState> cards;
  std::vector<QuotaState> quotas;
  std::vector<BookedTime> bookings;  // Those that have not ended.
  std::vector<Account> accounts;
  std::vector<Waiter> queue;  // In order.
};

}  // namespace gpuyard::server
