// Converts between the API's lease messages and the client's plain types.
#pragma once

#include <absl/status/statusor.h>

#include "common/process_identity.h"
#include "gpuyard/lease.h"
#include "gpuyard/v1/leases.pb.h"

namespace gpuyard::internal {

class Connection;

// In a cluster, a GPU's full name has its node.
v1::Lease WithFullNames(v1::Lease lease, const Connection& node);
LeaseInfo ToLeaseInfo(const v1::Lease& message);
absl::Status CheckLeaseOwner(std::string_view owner);
absl::Status SetWish(const GpuWish& wish, v1::GpuWish* message);
// Adds the command line, which is this process's unless the options give one, and for
// `replace_finished` the GPUs that this process's environment names.
void DescribeCaller(const LeaseOptions& options, v1::AcquireLeaseRequest* message);
void WriteProcess(const ProcessIdentity& process, v1::ProcessIdentity* message);
// Fails with NOT_FOUND if there is no such process.
absl::Status SetProcess(int pid, v1::ProcessIdentity* message);

}  // namespace gpuyard::internal
