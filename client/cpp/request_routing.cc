#include "client/cpp/request_routing.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "client/cpp/messages.h"
#include "common/sha256.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

// The same in all clients, so that two first tries at once reach one node.
int32_t TaskOfRequest(std::string_view request_id, size_t nodes) {
  uint32_t hash = 0;
  return absl::SimpleHexAtoi(Sha256(request_id).substr(0, 8), &hash)
             ? static_cast<int32_t>(hash % nodes)
             : 0;
}

}  // namespace

absl::StatusOr<Task> RouteRequest(Nodes& nodes, const Call& call, const std::string& request_id,
                                  Task wanted) {
  if (!nodes.is_cluster() || request_id.empty()) return wanted;
  RETURN_IF_ERROR(RequireUtf8(request_id, "the request id"));
  v1::GetJobRequest request;
  request.set_request_id(request_id);
  const auto answers =
      nodes.AskAll<Task>(call, [&](Connection& node, const Call& question) -> absl::StatusOr<Task> {
        v1::GetJobResponse response;
        RETURN_IF_ERROR(node.Send(question, request, &response));
        return node.task();
      });
  for (const absl::StatusOr<Task>& answer : answers) {
    if (answer.ok()) return answer;
  }
  for (const absl::StatusOr<Task>& answer : answers) {
    const absl::Status& error = answer.status();
    if (absl::IsNotFound(error)) continue;
    if (!absl::IsUnavailable(error)) return error;
    return MakeError(
        error.code(), ErrorReason(error),
        absl::StrCat(error.message(), ". That node may hold the job with request id ",
                     Quote(request_id), ", so wait for it, or take it off the list of nodes"),
        ErrorFields(error));
  }
  return wanted.value_or(TaskOfRequest(request_id, nodes.size()));
}

}  // namespace gpuyard::internal
