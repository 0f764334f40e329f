// Jobs as status calls show them, attached or detached. Call these from the loop's actions.
#pragma once

#include "gpuyard/v1/detached.pb.h"
#include "gpuyard/v1/status.pb.h"
#include "server/detached/detached_jobs.h"

namespace gpuyard::server {

absl::Status WriteJobs(const DetachedJobs& jobs, const Caller& caller,
                       const v1::ListJobsRequest& request, v1::ListJobsResponse& response);

struct FoundJob {
  uint64_t number = 0;
  std::string owner;
};

absl::Status JobNotFound(const std::string& id);
// One of the caller's jobs, or for an admin anyone's.
absl::StatusOr<FoundJob> FindJob(const DetachedJobs& jobs, const Caller& caller,
                                 const std::string& id);
// The caller's detached job that has this request id, even if it is yet to be stored. May be null.
const DetachedJob* FindJobOfRequest(const DetachedJobs& jobs, const Caller& caller,
                                    const std::string& request_id);
// The number of the detached job whose result the caller may fetch.
absl::StatusOr<uint64_t> FindJobToFetch(const DetachedJobs& jobs, const Caller& caller,
                                        const std::string& id);
// Answers a request for one job, by its id or by its request id.
void GetJob(const DetachedJobs& jobs, const Caller& caller, const v1::GetJobRequest& request,
            v1::GetJobResponse& response, const Done& done);
v1::Job DescribeJob(const DetachedJobs& jobs, const Caller& caller, uint64_t number);

}  // namespace gpuyard::server
