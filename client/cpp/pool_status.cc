// The calls of Pool that ask what the machine is used for, and what is wrong with it.

#include <absl/strings/str_cat.h>
#include <google/protobuf/json/json.h>

#include <algorithm>

#include "client/cpp/messages.h"
#include "client/cpp/nodes.h"
#include "common/status_macros.h"
#include "gpuyard/pool.h"

namespace gpuyard {
namespace {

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
  const size_t limit = options.limit.value_or(SIZE_MAX);
  v1::ListJobsRequest request;
  request.set_active_only(options.active_only);
  request.set_page_size(static_cast<int32_t>(std::min<size_t>(limit, INT32_MAX)));
  std::vector<JobInfo> jobs;
  std::map<const internal::Connection*, size_t> counts;
  RETURN_IF_ERROR(nodes_->ReadPages<v1::ListJobsResponse>(
      internal::Call(options.timeout, options.stop), request,
      [&](const internal::Connection& node, v1::ListJobsResponse& page) {
        for (const v1::Job& job : page.jobs())
          jobs.push_back(internal::ToJobInfo(job, node.FullName("")));
        counts[&node] += page.jobs_size();
        if (counts[&node] >= limit) page.clear_next_page_token();
        return absl::OkStatus();
      }));
  if (nodes_->is_cluster()) std::ranges::stable_sort(jobs, std::greater(), &JobInfo::create_time);
  jobs.resize(std::min(jobs.size(), limit));
  return jobs;
}

absl::StatusOr<std::vector<UserUsage>> Pool::Usage(std::optional<Seconds> period,
                                                   const CallOptions& options) const {
  v1::ListUsageRequest request;
  if (period) internal::SetDuration(*period, request.mutable_period());
  std::vector<UserUsage> usage;
  RETURN_IF_ERROR(nodes_->ReadPages<v1::ListUsageResponse>(
      internal::Call(options), request,
      [&](const internal::Connection& /*node*/, const v1::ListUsageResponse& page) {
        for (const v1::Usage& it : page.usage()) {
          auto sum = std::ranges::find(usage, it.user(), &UserUsage::user);
          if (sum == usage.end()) sum = usage.insert(sum, {it.user()});
          sum->job_gpu_hours += it.job_gpu_hours();
          sum->leased_gpu_hours += it.leased_gpu_hours();
          sum->unleased_gpu_hours += it.unleased_gpu_hours();
        }
        return absl::OkStatus();
      }));
  std::ranges::stable_sort(usage, std::greater(), &UserUsage::total_gpu_hours);
  return usage;
}

absl::StatusOr<std::vector<Finding>> Pool::Diagnose(const CallOptions& options) const {
  std::vector<Finding> findings;
  std::vector<ServerInfo> away;
  const auto ask = [&](internal::Connection& node, const internal::Call& call) -> absl::Status {
    v1::DiagnoseResponse response;
    RETURN_IF_ERROR(node.Send(call, v1::DiagnoseRequest(), &response));
    for (Finding& finding : ToFindings(response)) {
      finding.device = node.FullName(finding.device);
      findings.push_back(std::move(finding));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(nodes_->OnEach(internal::Call(options), ask, &away));
  for (const ServerInfo& node : away) {
    findings.push_back({"node_unreachable", "error", absl::StrCat("/task:", node.task),
                        node.state_cause, "Start its server, or take it out of the address."});
  }
  std::ranges::stable_sort(findings, {}, [](const Finding& finding) {
    return std::pair(finding.severity != "error", finding.severity != "warning");
  });
  return findings;
}

absl::StatusOr<std::vector<Finding>> Pool::DiagnoseMachine(const LocalOptions& server) {
  ASSIGN_OR_RETURN(const std::string json, internal::PrivateServer::Diagnose(server));
  v1::DiagnoseResponse response;
  const absl::Status parsed =
      google::protobuf::json::JsonStringToMessage(json, &response, {.ignore_unknown_fields = true});
  if (!parsed.ok()) return internal::BadResponse(parsed.message());
  return ToFindings(response);
}

}  // namespace gpuyard
