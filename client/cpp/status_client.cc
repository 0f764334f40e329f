#include "client/cpp/status_client.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/json/json.h>

#include <algorithm>

#include "client/cpp/messages.h"
#include "common/status_macros.h"

namespace gpuyard::internal {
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

absl::StatusOr<std::vector<UserUsage>> StatusClient::Usage(const Call& call,
                                                           std::optional<Seconds> period) const {
  v1::ListUsageRequest request;
  if (period) SetDuration(*period, request.mutable_period());
  std::vector<UserUsage> usage;
  RETURN_IF_ERROR(nodes_.ReadPages<v1::ListUsageResponse>(
      call, request, [&](const Connection& /*node*/, const v1::ListUsageResponse& page) {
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

absl::StatusOr<std::vector<Finding>> StatusClient::Diagnose(const Call& call) const {
  std::vector<Finding> findings;
  std::vector<ServerInfo> away;
  const auto ask = [&](Connection& node, const Call& part) -> absl::Status {
    v1::DiagnoseResponse response;
    RETURN_IF_ERROR(node.Send(part, v1::DiagnoseRequest(), &response));
    for (Finding& finding : ToFindings(response)) {
      finding.device = node.FullName(finding.device);
      findings.push_back(std::move(finding));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(nodes_.OnEach(call, ask, &away));
  for (const ServerInfo& node : away) {
    findings.push_back({"node_unreachable", "error", absl::StrCat("/task:", node.task),
                        node.state_cause, "Start its server, or take it out of the address."});
  }
  std::ranges::stable_sort(findings, {}, [](const Finding& finding) {
    return std::pair(finding.severity != "error", finding.severity != "warning");
  });
  return findings;
}

absl::StatusOr<std::vector<Finding>> StatusClient::DiagnoseMachine(const Call& call,
                                                                   const LocalOptions& server) {
  ASSIGN_OR_RETURN(const std::string json, PrivateServer::Diagnose(server, call));
  v1::DiagnoseResponse response;
  const absl::Status parsed =
      google::protobuf::json::JsonStringToMessage(json, &response, {.ignore_unknown_fields = true});
  if (!parsed.ok()) return BadResponse(parsed.message());
  return ToFindings(response);
}

}  // namespace gpuyard::internal
