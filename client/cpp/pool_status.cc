// The calls of Pool that ask what the machine is used for, and what is wrong with it.

#include <google/protobuf/json/json.h>

#include <algorithm>

#include "client/cpp/connection.h"
#include "client/cpp/messages.h"
#include "client/cpp/timestamps.h"
#include "common/status_macros.h"
#include "gpuyard/pool.h"

namespace gpuyard {
namespace {

JobInfo ToJobInfo(const v1::Job& job) {
  return {.id = job.id(),
          .owner = job.owner(),
          .state = job.state(),
          .state_cause = job.state_cause(),
          .priority = job.priority(),
          .queue_position = job.queue_position(),
          .devices = {job.devices().begin(), job.devices().end()},
          .nodes = job.nodes(),
          .fraction = job.fraction(),
          .create_time = internal::ToTime(job.create_time()),
          .wait_seconds = job.wait_seconds(),
          .run_seconds = job.run_seconds(),
          .predicted_seconds = job.predicted_seconds(),
          .fallback_cause = job.fallback_cause()};
}

std::vector<Finding> ToFindings(const v1::DiagnoseResponse& response) {
  std::vector<Finding> findings;
  findings.reserve(response.findings_size());
  for (const v1::Finding& it : response.findings()) {
    findings.push_back({it.code(), it.severity(), it.device(), it.message(), it.fix()});
  }
  return findings;
}

}  // namespace

absl::StatusOr<std::vector<JobInfo>> Pool::Jobs(const JobsOptions& options) const {
  const internal::Call call(options.timeout, options.stop);
  const size_t limit = options.limit.value_or(SIZE_MAX);
  v1::ListJobsRequest request;
  request.set_active_only(options.active_only);
  std::vector<JobInfo> jobs;
  while (jobs.size() < limit) {
    request.set_page_size(static_cast<int32_t>(std::min<size_t>(limit - jobs.size(), INT32_MAX)));
    v1::ListJobsResponse page;
    RETURN_IF_ERROR(connection_->Send(call, request, &page));
    for (const v1::Job& job : page.jobs()) jobs.push_back(ToJobInfo(job));
    if (page.next_page_token().empty()) break;
    request.set_page_token(page.next_page_token());
  }
  return jobs;
}

absl::StatusOr<std::vector<UserUsage>> Pool::Usage(std::optional<Seconds> period,
                                                   const CallOptions& options) const {
  const internal::Call call(options);
  v1::ListUsageRequest request;
  if (period) internal::SetDuration(*period, request.mutable_period());
  std::vector<UserUsage> usage;
  do {
    v1::ListUsageResponse page;
    RETURN_IF_ERROR(connection_->Send(call, request, &page));
    for (const v1::Usage& it : page.usage()) {
      usage.push_back(
          {it.user(), it.job_gpu_hours(), it.leased_gpu_hours(), it.unleased_gpu_hours()});
    }
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return usage;
}

absl::StatusOr<std::vector<Finding>> Pool::Diagnose(const CallOptions& options) const {
  v1::DiagnoseResponse response;
  RETURN_IF_ERROR(connection_->Send(internal::Call(options), v1::DiagnoseRequest(), &response));
  return ToFindings(response);
}

absl::StatusOr<std::vector<Finding>> Pool::DiagnoseMachine(const LocalOptions& server) {
  ASSIGN_OR_RETURN(const std::string json, internal::PrivateServer::Diagnose(server));
  v1::DiagnoseResponse response;
  RETURN_IF_ERROR(google::protobuf::json::JsonStringToMessage(json, &response,
                                                              {.ignore_unknown_fields = true}));
  return ToFindings(response);
}

}  // namespace gpuyard
