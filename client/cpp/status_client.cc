#include "client/cpp/status_client.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/json/json.h>

#include <algorithm>

#include "client/cpp/messages.h"
#include "common/status_macros.h"

namespace gpuyard::internal {

namespace {

// Adds another node's figures for the same user.
void AddUsage(const v1::Usage& more, v1::Usage& sum) {
  sum.set_job_gpu_hours(sum.job_gpu_hours() + more.job_gpu_hours());
  sum.set_leased_gpu_hours(sum.leased_gpu_hours() + more.leased_gpu_hours());
  sum.set_unleased_gpu_hours(sum.unleased_gpu_hours() + more.unleased_gpu_hours());
  sum.set_unmeasured_gpu_hours(sum.unmeasured_gpu_hours() + more.unmeasured_gpu_hours());
  sum.set_unmetered_gpu_hours(sum.unmetered_gpu_hours() + more.unmetered_gpu_hours());
  sum.set_used_gpu_hours(sum.used_gpu_hours() + more.used_gpu_hours());
  sum.set_idle_gpu_hours(sum.idle_gpu_hours() + more.idle_gpu_hours());
  if (sum.used_gpu_hours() + sum.idle_gpu_hours() == 0 && sum.leased_gpu_hours() > 0) {
    sum.clear_used_gpu_hours();
    sum.clear_idle_gpu_hours();
  }
  if (more.has_energy_kwh()) sum.set_energy_kwh(sum.energy_kwh() + more.energy_kwh());
}

int64_t WholeSeconds(std::chrono::system_clock::time_point time) {
  return std::chrono::floor<std::chrono::seconds>(time.time_since_epoch()).count();
}

}  // namespace

UserUsage ToUserUsage(const v1::Usage& message) {
  UserUsage usage{.user = message.user(),
                  .job_gpu_hours = message.job_gpu_hours(),
                  .leased_gpu_hours = message.leased_gpu_hours(),
                  .unleased_gpu_hours = message.unleased_gpu_hours(),
                  .unmeasured_gpu_hours = message.unmeasured_gpu_hours(),
                  .unmetered_gpu_hours = message.unmetered_gpu_hours()};
  if (message.has_used_gpu_hours()) usage.used_gpu_hours = message.used_gpu_hours();
  if (message.has_idle_gpu_hours()) usage.idle_gpu_hours = message.idle_gpu_hours();
  if (message.has_energy_kwh()) usage.energy_kwh = message.energy_kwh();
  return usage;
}

Finding ToFinding(const v1::Finding& message) {
  return {message.code(), message.severity(), message.device(), message.message(), message.fix()};
}

v1::Finding ToMessage(const Finding& finding) {
  v1::Finding message;
  message.set_code(finding.code);
  message.set_severity(finding.severity);
  message.set_device(finding.device);
  message.set_message(finding.message);
  message.set_fix(finding.fix);
  return message;
}

absl::StatusOr<std::vector<v1::Usage>> StatusClient::Usage(const Call& call,
                                                           std::optional<Seconds> period,
                                                           const UsageRange& range) const {
  v1::ListUsageRequest request;
  if (period) SetDuration(*period, request.mutable_period());
  if (range.start) request.mutable_start_time()->set_seconds(WholeSeconds(*range.start));
  if (range.end) request.mutable_end_time()->set_seconds(WholeSeconds(*range.end));
  std::vector<v1::Usage> usage;
  RETURN_IF_ERROR(nodes_.ReadPages<v1::ListUsageResponse>(
      call, request, [&](const Connection& /*node*/, const v1::ListUsageResponse& page) {
        for (const v1::Usage& it : page.usage()) {
          const auto sum = std::ranges::find(usage, it.user(), &v1::Usage::user);
          if (sum == usage.end()) {
            usage.push_back(it);
          } else {
            AddUsage(it, *sum);
          }
        }
        return absl::OkStatus();
      }));
  std::ranges::stable_sort(usage, std::greater(),
                           [](const v1::Usage& it) { return ToUserUsage(it).total_gpu_hours(); });
  return usage;
}

absl::StatusOr<std::vector<v1::Finding>> StatusClient::Diagnose(const Call& call) const {
  std::vector<v1::Finding> findings;
  std::vector<ServerInfo> away;
  const auto ask = [&](Connection& node, const Call& part) -> absl::Status {
    v1::DiagnoseResponse response;
    RETURN_IF_ERROR(node.Send(part, v1::DiagnoseRequest(), &response));
    for (v1::Finding& finding : *response.mutable_findings()) {
      finding.set_device(node.FullName(finding.device()));
      findings.push_back(std::move(finding));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(nodes_.OnEach(call, ask, &away));
  for (const ServerInfo& node : away) {
    findings.push_back(
        ToMessage({"node_unreachable", "error", absl::StrCat("/task:", node.task), node.state_cause,
                   "Start its server, or take it out of the address."}));
  }
  std::ranges::stable_sort(findings, {}, [](const v1::Finding& finding) {
    return std::pair(finding.severity() != "error", finding.severity() != "warning");
  });
  return findings;
}

absl::StatusOr<std::vector<v1::Finding>> StatusClient::DiagnoseMachine(const Call& call,
                                                                       const LocalOptions& server) {
  ASSIGN_OR_RETURN(const std::string json, PrivateServer::Diagnose(server, call));
  v1::DiagnoseResponse response;
  const absl::Status parsed =
      google::protobuf::json::JsonStringToMessage(json, &response, {.ignore_unknown_fields = true});
  if (!parsed.ok()) return BadResponse(parsed.message());
  return std::vector(response.findings().begin(), response.findings().end());
}

}  // namespace gpuyard::internal
