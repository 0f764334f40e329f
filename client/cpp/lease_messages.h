// Converts between the API's lease messages and the client's plain types.
#pragma once

#include <absl/status/statusor.h>

#include "gpuyard/lease.h"
#include "gpuyard/v1/leases.pb.h"

namespace gpuyard::internal {

// `task` goes before the names of its GPUs.
LeaseInfo ToLeaseInfo(const v1::Lease& message, const std::string& task);
absl::Status SetWish(const GpuWish& wish, v1::GpuWish* message);
// Fails with NOT_FOUND if there is no such process.
absl::Status SetProcess(int pid, v1::ProcessIdentity* message);

}  // namespace gpuyard::internal
