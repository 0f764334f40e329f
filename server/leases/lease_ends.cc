#include "server/leases/lease_ends.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/leases/lease_limits.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::minutes kBookingWarning{10};

void TellOfBooking(const Booking& booking, WallTime now, LeaseRecord& record) {
  const auto notify = [&](std::string_view kind, std::string_view news) {
    record.lease.notices.push_back(
        {.kind = kind,
         .message = absl::StrCat("a GPU of this lease is ", booking.text, ", so ", news)});
  };
  notify(LeaseNotice::kBooked,
         "the lease ends then, and `lease run` or the queue stops its command");
  // A short lease, as within a short booking of its own, must not lose most of its time.
  const Clock::duration length = booking.start() - *record.lease.grant_time;
  if (now >= booking.start() - std::min<Clock::duration>(kStopGrace, length / 10)) {
    notify(LeaseNotice::kStop, "its command must stop now");
  } else if (now >= booking.start() - kBookingWarning) {
    notify(LeaseNotice::kStopWarning, "its command must stop soon; save your work");
  }
}

}  // namespace

void UpdateExpiry(const LeaseEnv& env, const BookingTable& bookings, LeaseRecord& record) {
  const WallTime end = LatestEndOf(env, bookings, record);
  record.lease.expire_time = end == kNever ? std::nullopt : std::optional(end);
}

WallTime LatestEndOf(const LeaseEnv& env, const BookingTable& bookings, const LeaseRecord& record) {
  const WallTime now = env.processes.WallNow();
  const Booking* booking = bookings.NextAgainst(record);
  return std::min({PlannedEnd(record, now).value_or(kNever), LongestEnd(env, record, now),
                   booking == nullptr ? kNever : booking->start()});
}

void EnforceEnd(const LeaseEnv& env, const BookingTable& bookings, LeaseRecord& record) {
  UpdateExpiry(env, bookings, record);
  const WallTime now = env.processes.WallNow();
  const WallTime planned = PlannedEnd(record, now).value_or(kNever);
  const WallTime longest = LongestEnd(env, record, now);
  const Booking* booking = bookings.NextAgainst(record);
  const WallTime booked = booking == nullptr ? kNever : booking->start();
  // A command goes on past an admin's limit, and is then still in the booking's way.
  if (booked < planned && (booked < longest || now >= longest)) {
    TellOfBooking(*booking, now, record);
  }

  // A command whose own limit falls on the same moment gets its time to stop.
  const auto is_due = [&](WallTime time) {
    return now >= time && (time < planned || now >= EndOf(planned, record.stop_grace));
  };
  if (is_due(longest)) {
    record.BeginEnding(Ending::kRevoked,
                       longest == planned
                           ? "its time ran out"
                           : absl::StrCat("it reached the server's limit of ",
                                          LengthText(longest - *record.lease.grant_time)));
  } else if (is_due(record.family.has_command ? EndOf(booked, kStopGrace) : booked)) {
    // Whoever runs a command must still find the lease, in order to read that it is to stop.
    record.BeginEnding(Ending::kRevoked, absl::StrCat("its GPU is ", booking->text));
  }
}

absl::Status CheckExtension(const LeaseEnv& env, const LeaseTable& leases,
                            const BookingTable& bookings, const LeaseRecord& record, WallTime end) {
  const Lease& lease = record.lease;
  RETURN_IF_ERROR(CheckLeaseLength(env, lease.owner, end - *lease.grant_time));
  if (end <= PlannedEnd(record, end)) return absl::OkStatus();
  if (const Booking* booking = bookings.NextAgainst(record);
      booking != nullptr && booking->start() < end) {
    return MakeError(
        absl::StatusCode::kFailedPrecondition, "BOOKING_CLASH",
        absl::StrCat("a GPU of lease ", lease.id, " is ", booking->text, "; renew it for less"));
  }
  if (end <= record.gap_end.value_or(kNever)) return absl::OkStatus();
  for (const LeaseRecord* waiter : leases.Waiting()) {
    if (waiter->lease.create_time > *lease.grant_time || !waiter->WaitsForGpus() ||
        std::ranges::find_first_of(record.cards, waiter->demand.cards) == record.cards.end()) {
      continue;
    }
    return MakeError(
        absl::StatusCode::kFailedPrecondition, "LEASE_TOO_LONG",
        absl::StrCat("lease ", lease.id, " went ahead of the queue because it was to end by ",
                     WallTimeText(*record.gap_end), ", and ", waiter->lease.owner,
                     " still waits; renew it for less, or ask for a new lease"),
        {{"max_seconds", absl::StrCat(ToSeconds(*record.gap_end - *lease.grant_time))}});
  }
  return absl::OkStatus();
}

}  // namespace gpuyard::server
