#include "client/cpp/job_client.h"

#include <algorithm>

#include "client/cpp/access.h"
#include "client/cpp/jobs.h"
#include "client/cpp/messages.h"
#include "client/cpp/request_routing.h"
#include "client/cpp/timestamps.h"

namespace gpuyard::internal {
namespace {

v1::Job WithFullNames(v1::Job job, const Connection& node) {
  for (std::string& device : *job.mutable_devices()) device = node.FullName(device);
  return job;
}

}  // namespace

template <typename Request, typename Response>
absl::StatusOr<Connection*> JobClient::Send(const Call& call, std::string_view id,
                                            Response* response) const {
  RETURN_IF_ERROR(RequireUtf8(id, "a job's id"));
  ASSIGN_OR_RETURN(Connection* const node, nodes_.OwnerOf(call, id));
  Request request;
  request.set_id(id);
  RETURN_IF_ERROR(node->Send(call, request, response));
  return node;
}

absl::StatusOr<v1::Job> JobClient::Submit(const Call& call, const Graph& graph,
                                          const Inputs& inputs, const RunOptions& options) const {
  const GraphState& built = *Access::State(graph);
  ASSIGN_OR_RETURN(Task task, nodes_.TaskOfJob(call, built, inputs, options));
  ASSIGN_OR_RETURN(task, RouteRequest(nodes_, call, options.request_id, task));
  // It never moves to another node, since the first may have stored it.
  ASSIGN_OR_RETURN(Connection* const node, nodes_.Choose(call, task));
  ASSIGN_OR_RETURN(v1::Job job, SubmitJob(*node, {built, nullptr, inputs, options, call}));
  return WithFullNames(std::move(job), *node);
}

absl::StatusOr<std::vector<v1::Job>> JobClient::List(const Call& call,
                                                     const JobsOptions& options) const {
  const size_t limit = options.limit.value_or(SIZE_MAX);
  v1::ListJobsRequest request;
  request.set_active_only(options.active_only);
  request.set_page_size(static_cast<int32_t>(std::min<size_t>(limit, INT32_MAX)));
  std::vector<v1::Job> jobs;
  std::map<const Connection*, size_t> counts;
  const auto read = [&](const Connection& node, v1::ListJobsResponse& page) {
    for (v1::Job& job : *page.mutable_jobs()) jobs.push_back(WithFullNames(std::move(job), node));
    counts[&node] += page.jobs_size();
    if (counts[&node] >= limit) page.clear_next_page_token();
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(nodes_.ReadPages<v1::ListJobsResponse>(call, request, read));
  if (nodes_.is_cluster()) {
    std::ranges::stable_sort(jobs, std::greater(),
                             [](const v1::Job& job) { return ToTime(job.create_time()); });
  }
  jobs.resize(std::min(jobs.size(), limit));
  return jobs;
}

absl::StatusOr<v1::Job> JobClient::Get(const Call& call, std::string_view id) const {
  v1::GetJobResponse response;
  ASSIGN_OR_RETURN(const Connection* node, Send<v1::GetJobRequest>(call, id, &response));
  return WithFullNames(response.job(), *node);
}

absl::StatusOr<Result> JobClient::GetResult(const Call& call, std::string_view id,
                                            const ResultOptions& options,
                                            v1::Report* report) const {
  RETURN_IF_ERROR(RequireUtf8(id, "a job's id"));
  ASSIGN_OR_RETURN(Connection* const node, nodes_.OwnerOf(call, id));
  return FetchResult(*node, id, options, call, report);
}

absl::Status JobClient::Cancel(const Call& call, std::string_view id) const {
  v1::CancelJobResponse response;
  return Send<v1::CancelJobRequest>(call, id, &response).status();
}

absl::Status JobClient::Delete(const Call& call, std::string_view id) const {
  v1::DeleteJobResponse response;
  return Send<v1::DeleteJobRequest>(call, id, &response).status();
}

}  // namespace gpuyard::internal
