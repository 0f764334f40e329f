#include "client/cpp/history_client.h"

#include <absl/strings/strip.h>

#include "client/cpp/messages.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

void CompleteDeviceNames(const Connection& node, v1::JobReport& message) {
  const auto complete = [&](std::string* name) {
    if (name->starts_with("/device:")) *name = node.FullName(*name);
  };
  v1::Report& report = *message.mutable_report();
  for (v1::Placement& placement : *report.mutable_placement()) {
    complete(placement.mutable_device());
    for (std::string& device : *placement.mutable_split_over()) complete(&device);
  }
  for (v1::Copy& copy : *report.mutable_copies()) {
    complete(copy.mutable_source());
    complete(copy.mutable_destination());
  }
  for (v1::MemoryUse& use : *report.mutable_memory()) complete(use.mutable_device());
  for (v1::DeviceSummary& summary : *report.mutable_devices()) complete(summary.mutable_device());
  for (v1::Stage& stage : *message.mutable_stages()) complete(stage.mutable_device());
}

}  // namespace

absl::StatusOr<std::vector<v1::DeviceHistory>> HistoryClient::Devices(
    const Call& call, const HistoryOptions& options) const {
  RETURN_IF_ERROR(RequireUtf8(options.device, "a device's name"));
  v1::ListDeviceHistoryRequest request;
  if (options.period) SetDuration(*options.period, request.mutable_period());
  request.set_max_steps(options.max_steps);
  std::vector<v1::DeviceHistory> all;
  const auto read = [&](const Connection& node, v1::ListDeviceHistoryResponse& page) {
    for (v1::DeviceHistory& history : *page.mutable_history()) {
      history.set_device(node.FullName(history.device()));
      all.push_back(std::move(history));
    }
    return absl::OkStatus();
  };
  if (options.device.empty()) {
    RETURN_IF_ERROR(nodes_.ReadPages<v1::ListDeviceHistoryResponse>(call, request, read));
    return all;
  }
  Task task;
  RETURN_IF_ERROR(nodes_.FollowHint(options.device, task));
  if (nodes_.is_cluster() && !task.has_value()) {
    return InvalidArgument("INVALID_DEVICE",
                           "in a cluster, name the node too, as in /task:0/device:GPU:1",
                           {{"device", options.device}});
  }
  Connection& node = nodes_.at(task.value_or(0));
  request.set_device(absl::StripPrefix(options.device, node.FullName("")));
  v1::ListDeviceHistoryResponse page;
  RETURN_IF_ERROR(node.Send(call, request, &page));
  RETURN_IF_ERROR(read(node, page));
  return all;
}

absl::StatusOr<v1::JobReport> HistoryClient::Report(const Call& call,
                                                    std::string_view job_id) const {
  RETURN_IF_ERROR(RequireUtf8(job_id, "a job's id"));
  ASSIGN_OR_RETURN(Connection* const node, nodes_.OwnerOf(call, job_id));
  v1::GetJobReportRequest request;
  request.set_id(job_id);
  v1::GetJobReportResponse response;
  RETURN_IF_ERROR(node->Send(call, request, &response));
  if (nodes_.is_cluster()) CompleteDeviceNames(*node, *response.mutable_report());
  return std::move(*response.mutable_report());
}

}  // namespace gpuyard::internal
