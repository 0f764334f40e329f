#include "client/cpp/lease_reporter.h"

#include "client/cpp/access.h"
#include "client/cpp/held_lease.h"
#include "client/cpp/lease_messages.h"
#include "client/cpp/nodes.h"
#include "client/cpp/timestamps.h"
#include "common/status_macros.h"

namespace gpuyard::internal {
namespace {

constexpr Seconds kReportTimeout(10);
// The server refuses more. One process is enough to keep a lease.
constexpr size_t kMaxReportedProcesses = 256;

}  // namespace

template <typename Request, typename Response>
absl::Status LeaseReporter::SendOnce(const Call& call, Request& request, Response& response) {
  if (nodes_ == nullptr) {
    ASSIGN_OR_RETURN(nodes_, Nodes::Open(address_, {}, call));
  }
  request.set_id(id_);
  request.set_key(key_);
  const Call report = call.Within(kReportTimeout);
  ASSIGN_OR_RETURN(Connection* const node, nodes_->OwnerOf(report, id_));
  return node->SendOnce(report, request, &response);
}

absl::StatusOr<ReportAnswer> LeaseReporter::Send(const ProcessReport& report, const Call& call) {
  v1::RenewLeaseRequest request;
  v1::ProcessReport& message = *request.mutable_report();
  message.set_look(report.look);
  message.set_used(report.used);
  message.set_last(report.last);
  static const std::string boot_id = BootId();
  static const uint64_t pid_namespace = OwnPidNamespace();
  for (const ProcessStatus& process :
       report.processes.first(std::min(report.processes.size(), kMaxReportedProcesses))) {
    WriteProcess({boot_id, pid_namespace, process.pid, process.start_time},
                 message.add_processes());
  }
  v1::RenewLeaseResponse response;
  RETURN_IF_ERROR(SendOnce(call, request, response));
  ReportAnswer answer{ToLeaseInfo(response.lease()), response.look(), std::nullopt};
  if (response.has_superseded_time()) answer.superseded_time = ToTime(response.superseded_time());
  return answer;
}

absl::Status LeaseReporter::Release() {
  v1::ReleaseLeaseRequest request;
  v1::ReleaseLeaseResponse response;
  return SendOnce(Call(), request, response);
}

std::optional<std::string> LocalAddressOf(const Lease& lease) {
  return Access::State(lease)->local_address();
}

}  // namespace gpuyard::internal
