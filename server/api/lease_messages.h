// Turns messages into the lease manager's requests, and its leases into messages.
#pragma once

#include "gpuyard/v1/leases.pb.h"
#include "server/jobs/session.h"
#include "server/leases/lease_manager.h"
#include "server/leases/privacy.h"

namespace gpuyard::server {

absl::StatusOr<LeaseRequest> ReadLeaseRequest(const v1::AcquireLeaseRequest& message);
absl::StatusOr<LeaseRenewal> ReadRenewal(const v1::RenewLeaseRequest& message);
absl::StatusOr<BookingRequest> ReadBookingRequest(const v1::CreateBookingRequest& message);
v1::GetLimitsResponse DescribeLimits(const LeaseManager& leases, const Caller& caller);
v1::Lease DescribeLease(const Lease& lease, const LeaseManager& leases, const Viewer& viewer);
LeaseCaller ForLeases(const Caller& caller);

}  // namespace gpuyard::server
