// Finds when a request fits among the leases, the bookings and the plans of those ahead of it.
#pragma once

#include <span>

#include "server/leases/snapshot.h"

namespace gpuyard::server {

class Calendar {
 public:
  // How long to assume that a lease with no time limit lasts: a moment, or as long as it may.
  enum Outlook : uint8_t { kShortest, kLongest };

  struct Slot {
    WallTime start = kNever;
    std::vector<int> cards;  // Those that come free last, which leaves the longest gaps to others.
  };

  struct Stay {
    WallTime end;                         // The latest.
    const BookedTime* booking = nullptr;  // Another's booking that it would run into.
    bool allowed = true;                  // If so, that booking ends it.
  };

  // The snapshot must outlive it.
  explicit Calendar(const Snapshot& snapshot);

  // What the bookings say to a lease of the card from `start` on.
  Stay StayOn(int card, const Waiter& waiter, WallTime start) const;
  bool HasOwnBooking(int card, const Waiter& waiter, WallTime time) const;
  // Until when the card has room for the request, from now on.
  WallTime RoomUntil(int card, const Waiter& waiter) const;
  // How many of its quotas, from the first on, let the request start now.
  size_t QuotasWithRoom(const Waiter& waiter) const;
  std::span<const int> QuotasOf(const Waiter& waiter) const;

  // Each of these gives kNever if there is no such time.
  WallTime EarliestOn(int card, const Waiter& waiter, WallTime from, Outlook outlook) const;
  WallTime EarliestIn(int quota, const Waiter& waiter, WallTime from, Outlook outlook) const;
  Slot Earliest(const Waiter& waiter, Outlook outlook) const;

  // If `start` is not `certain`, the request may hold on to its part for any time after it.
  void ReserveCard(int card, const Waiter& waiter, WallTime start, bool certain);
  void ReserveQuota(int quota, const Waiter& waiter, WallTime start, bool certain);
  void Reserve(const Slot& slot, const Waiter& waiter);

 private:
  struct Resource {
    Resource(int64_t capacity, std::span<const Hold> holds, WallTime now);
    void Add(WallTime start, const Hold& hold);
    const Timeline& In(Outlook outlook) const { return outlook == kShortest ? shortest : longest; }

    Timeline shortest;
    Timeline longest;
  };

  int64_t BytesOn(int card, const Waiter& waiter) const;

  const Snapshot& snapshot_;
  std::vector<Resource> cards_;
  std::vector<Resource> quotas_;
};

}  // namespace gpuyard::server
