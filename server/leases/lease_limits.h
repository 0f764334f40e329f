// The limits that admins set on leases.
#pragma once

#include "server/leases/lease_table.h"

namespace gpuyard::server {

// The `ignored` leases do not count.
absl::Status CheckLeaseQuota(const LeaseOptions& options, const LeaseTable& leases,
                             const LeaseRecord& request,
                             std::span<LeaseRecord* const> ignored = {});
absl::Status CheckLeaseLength(const LeaseOptions& options, Clock::duration length);
// Sets a granted lease's expire_time from its term and the longest length allowed.
void UpdateExpiry(const LeaseOptions& options, LeaseRecord& record);

}  // namespace gpuyard::server
