#include "server/leases/snapshot_builder.h"

#include <algorithm>

#include "server/leases/lease_ends.h"
#include "server/leases/lease_limits.h"

namespace gpuyard::server {

SnapshotBuilder::SnapshotBuilder(const LeaseEnv& env, const LeaseTable& leases,
                                 const CardTable& cards, const BookingTable& bookings,
                                 std::span<LeaseRecord* const> ended)
    : env_(env),
      bookings_(bookings),
      snapshot_{.now = env.processes.WallNow(),
                .booking_notice = env.options.booking_notice,
                .cards = cards.States(ended)} {
  for (const Booking& booking : bookings.all()) {
    if (booking.end() <= snapshot_.now) continue;
    for (const int card : booking.cards) {
      snapshot_.cards[card].bookings.push_back(static_cast<int>(booked_.size()));
    }
    booked_.push_back(&booking);
    snapshot_.bookings.push_back({booking.start(), booking.end(), booking.text});
  }
  for (const auto& [number, record] : leases.records()) {
    if (record->queued() || std::ranges::count(ended, record.get()) > 0) continue;
    Hold hold = HoldOf(*record);
    for (const int card : record->cards) {
      CardState& state = snapshot_.cards[card];
      const GpuWish& wish = record->lease.wish;
      hold.amount = wish.exclusive() ? std::max<int64_t>(1, state.shareable_bytes)
                                     : std::max(wish.memory_bytes, cards.UsedBy(*record, card));
      state.holds.push_back(hold);
    }
    hold.amount = QuotaGpus(env, *record);
    for (const int quota : snapshot_.accounts[hold.account].quotas) {
      snapshot_.quotas[quota].holds.push_back(hold);
    }
  }
}

void SnapshotBuilder::AddWaiter(const LeaseRecord& request, bool leaves_unless_served) {
  const std::string& owner = request.lease.owner;
  const std::optional<Limits::Length> limit = env_.limits.MaxLengthOf(owner, env_.options);
  snapshot_.queue.push_back({.demand = &request.demand,
                             .account = AccountOf(owner),
                             .gpus = QuotaGpus(env_, request.demand),
                             .time_limit = request.lease.time_limit,
                             .max_length = limit ? std::optional(limit->most) : std::nullopt,
                             .has_quota = request.has_quota,
                             .leaves_unless_served = leaves_unless_served});
}

int SnapshotBuilder::AccountOf(const std::string& user) {
  const auto [place, is_new] = accounts_.try_emplace(user, accounts_.size());
  if (!is_new) return place->second;
  Account& account = snapshot_.accounts.emplace_back(Account{user});
  for (const Limits::Quota& quota : env_.limits.QuotasOf(user, env_.options)) {
    const int next = static_cast<int>(snapshot_.quotas.size());
    account.quotas.push_back(
        quota.group.empty() ? next : group_quotas_.try_emplace(quota.group, next).first->second);
    if (account.quotas.back() != next) continue;
    snapshot_.quotas.push_back({QuotaHolder(user, quota), std::string(quota.source), quota.gpus});
  }
  for (int booking = 0; booking < std::ssize(booked_); ++booking) {
    if (bookings_.MayUse(*booked_[booking], user)) account.bookings.push_back(booking);
  }
  return place->second;
}

Hold SnapshotBuilder::HoldOf(const LeaseRecord& record) {
  const WallTime now = snapshot_.now;
  Hold hold{.account = AccountOf(record.lease.owner)};
  const WallTime end = LatestEndOf(env_, bookings_, record);
  // Nobody knows when the processes of an overdue lease will leave.
  if (end <= now) return hold;
  hold.latest_end = end;
  if (PlannedEnd(record, now).has_value() && record.ending == Ending::kNone) hold.planned_end = end;
  return hold;
}

}  // namespace gpuyard::server
