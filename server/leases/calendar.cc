#include "server/leases/calendar.h"

#include <algorithm>

namespace gpuyard::server {
namespace {

constexpr std::chrono::microseconds kMoment{1};

WallTime LatestEnd(const Waiter& waiter, WallTime start) {
  return std::min(EndOf(start, waiter.time_limit), EndOf(start, waiter.max_length));
}

int64_t CapacityOf(const CardState& card) { return std::max<int64_t>(1, card.shareable_bytes); }

}  // namespace

Calendar::Resource::Resource(int64_t capacity, std::span<const Hold> holds, WallTime now)
    : shortest(capacity), longest(capacity) {
  for (const Hold& hold : holds) Add(now, hold);
}

void Calendar::Resource::Add(WallTime start, const Hold& hold) {
  const WallTime soon = EndOf(start, kMoment);
  shortest.Add(start, std::max(soon, hold.planned_end.value_or(soon)), hold.amount);
  longest.Add(start, std::max(soon, hold.latest_end), hold.amount);
}

Calendar::Calendar(const Snapshot& snapshot) : snapshot_(snapshot) {
  for (const CardState& card : snapshot.cards) {
    cards_.emplace_back(CapacityOf(card), card.holds, snapshot.now);
  }
  for (const QuotaState& quota : snapshot.quotas) {
    quotas_.emplace_back(quota.limit, quota.holds, snapshot.now);
  }
}

Calendar::Stay Calendar::StayOn(int card, const Waiter& waiter, WallTime start) const {
  const WallTime end = LatestEnd(waiter, start);
  const std::vector<int>& own = snapshot_.accounts[waiter.account].bookings;
  for (const int place : snapshot_.cards[card].bookings) {
    const BookedTime& booking = snapshot_.bookings[place];
    if (booking.start >= end) break;
    if (booking.end <= start || std::ranges::binary_search(own, place)) continue;
    const bool gives_way =
        !waiter.time_limit.has_value() && booking.start > start &&
        (booking.start - start >= snapshot_.booking_notice || HasOwnBooking(card, waiter, start));
    return {booking.start, &booking, gives_way};
  }
  return {end};
}

bool Calendar::HasOwnBooking(int card, const Waiter& waiter, WallTime time) const {
  const std::vector<int>& own = snapshot_.accounts[waiter.account].bookings;
  if (own.empty()) return false;
  for (const int place : snapshot_.cards[card].bookings) {
    if (snapshot_.bookings[place].start > time) break;
    if (snapshot_.bookings[place].end > time) return std::ranges::binary_search(own, place);
  }
  return false;
}

WallTime Calendar::RoomUntil(int card, const Waiter& waiter) const {
  return cards_[card].longest.FirstWithoutRoom(snapshot_.now, BytesOn(card, waiter));
}

std::span<const int> Calendar::QuotasOf(const Waiter& waiter) const {
  return waiter.has_quota ? snapshot_.accounts[waiter.account].quotas : std::span<const int>();
}

size_t Calendar::QuotasWithRoom(const Waiter& waiter) const {
  const std::span<const int> quotas = QuotasOf(waiter);
  const auto is_full = [&](int quota) {
    return quotas_[quota].longest.FirstWithoutRoom(snapshot_.now, waiter.gpus) <
           LatestEnd(waiter, snapshot_.now);
  };
  return std::ranges::find_if(quotas, is_full) - quotas.begin();
}

WallTime Calendar::EarliestOn(int card, const Waiter& waiter, WallTime from,
                              Outlook outlook) const {
  if (!snapshot_.cards[card].unfit.empty()) return kNever;
  const Timeline& timeline = cards_[card].In(outlook);
  const int64_t bytes = BytesOn(card, waiter);
  while ((from = timeline.FirstWithRoom(from, bytes)) != kNever) {
    const Stay stay = StayOn(card, waiter, from);
    const WallTime full = timeline.FirstWithoutRoom(from, bytes);
    if (stay.allowed && full >= stay.end) break;
    from = stay.allowed ? full : stay.booking->end;
  }
  return from;
}

WallTime Calendar::EarliestIn(int quota, const Waiter& waiter, WallTime from,
                              Outlook outlook) const {
  const Timeline& timeline = quotas_[quota].In(outlook);
  while ((from = timeline.FirstWithRoom(from, waiter.gpus)) != kNever) {
    const WallTime full = timeline.FirstWithoutRoom(from, waiter.gpus);
    if (full >= LatestEnd(waiter, from)) break;
    from = full;
  }
  return from;
}

Calendar::Slot Calendar::Earliest(const Waiter& waiter, Outlook outlook) const {
  const Demand& demand = *waiter.demand;
  // Each card's earliest start that is no sooner than the time under trial, and its very first.
  struct Candidate {
    int card;
    WallTime start;
    WallTime first;
  };
  std::vector<Candidate> candidates;
  for (const int card : demand.cards) {
    const WallTime first = EarliestOn(card, waiter, snapshot_.now, outlook);
    if (first != kNever) candidates.push_back({card, first, first});
  }
  if (std::ssize(candidates) < demand.count) return {};
  for (WallTime trial = snapshot_.now; trial != kNever;) {
    for (Candidate& it : candidates) {
      if (it.start < trial) it.start = EarliestOn(it.card, waiter, trial, outlook);
    }
    std::ranges::stable_sort(candidates, [](const Candidate& a, const Candidate& b) {
      return std::pair(a.start, b.first) < std::pair(b.start, a.first);
    });
    WallTime next = candidates[demand.count - 1].start;
    for (const int quota : QuotasOf(waiter)) next = EarliestIn(quota, waiter, next, outlook);
    if (std::exchange(trial, next) != next) continue;
    Slot slot{trial};
    for (int i = 0; i < demand.count; ++i) slot.cards.push_back(candidates[i].card);
    return slot;
  }
  return {};
}

void Calendar::ReserveCard(int card, const Waiter& waiter, WallTime start, bool certain) {
  if (start == kNever) return;
  const WallTime end = StayOn(card, waiter, start).end;
  cards_[card].Add(start, {.amount = BytesOn(card, waiter),
                           .planned_end = waiter.time_limit ? std::optional(end) : std::nullopt,
                           .latest_end = certain ? end : kNever});
}

void Calendar::ReserveQuota(int quota, const Waiter& waiter, WallTime start, bool certain) {
  if (start == kNever) return;
  const WallTime end = LatestEnd(waiter, start);
  quotas_[quota].Add(start, {.amount = waiter.gpus,
                             .planned_end = waiter.time_limit ? std::optional(end) : std::nullopt,
                             .latest_end = certain ? end : kNever});
}

// An admin's request is held to no quota, but it still counts in those of its owner.
void Calendar::Reserve(const Slot& slot, const Waiter& waiter) {
  for (const int card : slot.cards) ReserveCard(card, waiter, slot.start, /*certain=*/true);
  for (const int quota : snapshot_.accounts[waiter.account].quotas) {
    ReserveQuota(quota, waiter, slot.start, /*certain=*/true);
  }
}

int64_t Calendar::BytesOn(int card, const Waiter& waiter) const {
  const int64_t share = waiter.demand->share_bytes;
  return share == 0 ? CapacityOf(snapshot_.cards[card]) : share;
}

}  // namespace gpuyard::server
