// The calls of a Pool that concern detached jobs.

#include <absl/strings/numbers.h>

#include "client/cpp/access.h"
#include "client/cpp/jobs.h"
#include "client/cpp/messages.h"
#include "client/cpp/nodes.h"
#include "common/sha256.h"
#include "gpuyard/pool.h"

namespace gpuyard {
namespace internal {
namespace {

// The same in all clients, so that a repeat reaches the node that has the job.
int32_t TaskOfRequest(std::string_view request_id, size_t nodes) {
  uint32_t hash = 0;
  return absl::SimpleHexAtoi(Sha256(request_id).substr(0, 8), &hash)
             ? static_cast<int32_t>(hash % nodes)
             : 0;
}

template <typename Request, typename Response>
absl::StatusOr<Connection*> SendAboutJob(Nodes& nodes, std::string_view id,
                                         const CallOptions& options, Response response) {
  RETURN_IF_ERROR(RequireUtf8(id, "a job's id"));
  ASSIGN_OR_RETURN(Connection* const node, nodes.OwnerOf(id));
  Request request;
  request.set_id(id);
  RETURN_IF_ERROR(node->Send(Call(options), request, response));
  return node;
}

}  // namespace
}  // namespace internal

absl::StatusOr<JobInfo> Pool::Submit(const Graph& graph, const Inputs& inputs,
                                     const RunOptions& options) const {
  const internal::Call call(options.timeout, options.stop);
  const internal::GraphState& built = *internal::Access::State(graph);
  ASSIGN_OR_RETURN(internal::Task task, nodes_->TaskOfJob(built, inputs, options));
  if (!task.has_value() && !options.request_id.empty()) {
    task = internal::TaskOfRequest(options.request_id, nodes_->size());
  }
  // It never moves to another node, since the first may have stored it.
  ASSIGN_OR_RETURN(internal::Connection* const node, nodes_->Choose(call, task));
  ASSIGN_OR_RETURN(const v1::Job job,
                   internal::SubmitJob(*node, {built, nullptr, inputs, options, call}));
  return internal::ToJobInfo(job, node->FullName(""));
}

absl::StatusOr<JobInfo> Pool::GetJob(std::string_view id, const CallOptions& options) const {
  v1::GetJobResponse response;
  ASSIGN_OR_RETURN(const internal::Connection* node,
                   internal::SendAboutJob<v1::GetJobRequest>(*nodes_, id, options, &response));
  return internal::ToJobInfo(response.job(), node->FullName(""));
}

absl::StatusOr<Result> Pool::GetResult(std::string_view id, const ResultOptions& options) const {
  RETURN_IF_ERROR(internal::RequireUtf8(id, "a job's id"));
  ASSIGN_OR_RETURN(internal::Connection* const node, nodes_->OwnerOf(id));
  return internal::FetchResult(*node, id, options);
}

absl::Status Pool::CancelJob(std::string_view id, const CallOptions& options) const {
  v1::CancelJobResponse response;
  return internal::SendAboutJob<v1::CancelJobRequest>(*nodes_, id, options, &response).status();
}

absl::Status Pool::DeleteJob(std::string_view id, const CallOptions& options) const {
  v1::DeleteJobResponse response;
  return internal::SendAboutJob<v1::DeleteJobRequest>(*nodes_, id, options, &response).status();
}

}  // namespace gpuyard
