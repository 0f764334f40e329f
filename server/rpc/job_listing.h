// Jobs as status calls show them, attached or detached. Call these from the loop's actions.
#pragma once

#include "gpuyard/v1/status.pb.h"
#include "server/rpc/core.h"

namespace gpuyard::server {

absl::Status WriteJobs(Core& core, const Caller& caller, const v1::ListJobsRequest& request,
                       v1::ListJobsResponse& response);

struct FoundJob {
  uint64_t number = 0;
  std::string owner;
};

absl::Status JobNotFound(const std::string& id);
// One of the caller's jobs, or for an admin anyone's.
absl::StatusOr<FoundJob> FindJob(Core& core, const Caller& caller, const std::string& id);
// The caller's detached job that has this request id, even if it is yet to be stored. May be null.
const DetachedJob* FindJobOfRequest(const Core& core, const Caller& caller,
                                    const std::string& request_id);
v1::Job DescribeJob(Core& core, const Caller& caller, uint64_t number);

}  // namespace gpuyard::server
