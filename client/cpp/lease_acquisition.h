#pragma once

#include "client/cpp/connection.h"
#include "gpuyard/lease.h"

namespace gpuyard::internal {

// Waits in one node's queue, through its restarts, until a lease is granted and confirmed.
absl::StatusOr<Lease> AcquireOn(Connection& node, const Call& call, const LeaseOptions& options);

}  // namespace gpuyard::internal
