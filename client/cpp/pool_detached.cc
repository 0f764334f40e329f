// The calls of a Pool that concern detached jobs.

#include "client/cpp/access.h"
#include "client/cpp/jobs.h"
#include "client/cpp/messages.h"
#include "client/cpp/nodes.h"
#include "client/cpp/request_routing.h"
#include "gpuyard/pool.h"

namespace gpuyard {
namespace internal {
namespace {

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
  ASSIGN_OR_RETURN(task, internal::RouteRequest(*nodes_, call, options.request_id, task));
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
