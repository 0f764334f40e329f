// Holds leases and bookings to the limits that admins set.
#pragma once

#include "server/leases/lease_table.h"
#include "server/leases/snapshot.h"

namespace gpuyard::server {

// After its time limit, a command has this long to stop before its lease begins to end.
inline constexpr std::chrono::seconds kStopGrace{15};

// What it counts for in a quota. A share is its part of each card, or of the smallest that it
// could get.
int64_t QuotaGpus(const LeaseEnv& env, const Demand& demand);
int64_t QuotaGpus(const LeaseEnv& env, const LeaseRecord& record);

// Such as "ann" or "the group vision".
std::string QuotaHolder(const std::string& user, const Limits::Quota& quota);
absl::Status QuotaExceeded(std::string_view message);

// Fails if the demand alone is more than a quota of the user's.
absl::Status CheckFitsQuotas(const LeaseEnv& env, const std::string& user, const Demand& demand);
absl::Status CheckLeaseLength(const LeaseEnv& env, const std::string& user, Clock::duration length);

// When a lease that has cards is to end by its own time limit. Unset if it has none.
std::optional<WallTime> PlannedEnd(const LeaseRecord& record, WallTime now);
// When it reaches the admin's limit, or kNever.
WallTime LongestEnd(const LeaseEnv& env, const LeaseRecord& record, WallTime now);

}  // namespace gpuyard::server
