// When a granted lease must end: at its own time limit, at the admin's, or for another's booking.
#pragma once

#include "server/leases/booking_table.h"

namespace gpuyard::server {

// For a lease that has cards. It is kNever if nothing ends the lease.
WallTime LatestEndOf(const LeaseEnv& env, const BookingTable& bookings, const LeaseRecord& record);
void UpdateExpiry(const LeaseEnv& env, const BookingTable& bookings, LeaseRecord& record);

// Also adds the notices of a booking that cuts the lease short, and revokes it once the booking or
// the admin's limit has come.
void EnforceEnd(const LeaseEnv& env, const BookingTable& bookings, LeaseRecord& record);

// Fails if a timed lease may not be extended to `end`.
absl::Status CheckExtension(const LeaseEnv& env, const LeaseTable& leases,
                            const BookingTable& bookings, const LeaseRecord& record, WallTime end);

}  // namespace gpuyard::server
