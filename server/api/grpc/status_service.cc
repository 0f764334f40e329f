// What the machine is used for, and what is wrong with it.

#include <google/protobuf/json/json.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "server/api/grpc/rpc_server.h"
#include "server/api/grpc/services.h"
#include "server/detached/job_listing.h"
#include "server/monitor/findings.h"
#include "server/service/from_proto.h"

namespace gpuyard::server {
namespace {

absl::Status WriteUsage(const UsageMeter::Totals& totals, const v1::ListUsageRequest& request,
                        v1::ListUsageResponse& response) {
  constexpr double kHour = 3600;
  std::vector<v1::Usage> list(totals.size());
  for (size_t i = 0; i < totals.size(); ++i) {
    const auto& [user, seconds] = totals[i];
    list[i].set_user(user);
    list[i].set_job_gpu_hours(seconds.jobs / kHour);
    list[i].set_leased_gpu_hours(seconds.leased / kHour);
    list[i].set_unleased_gpu_hours(seconds.unleased / kHour);
  }
  return WritePage(request, std::move(list), *response.mutable_usage(), response);
}

v1::DiagnoseResponse DescribeFindings(const Parts& parts) {
  v1::DiagnoseResponse response;
  for (const Finding& finding : Diagnose(parts.monitor, parts.loop.Now())) {
    v1::Finding& message = *response.add_findings();
    message.set_code(finding.code);
    message.set_severity(Finding::kSeverityNames[finding.severity]);
    message.set_device(finding.device);
    message.set_message(finding.message);
    message.set_fix(finding.fix);
  }
  return response;
}

class StatusService final : public v1::StatusService::CallbackService {
 public:
  explicit StatusService(const Parts& parts) : parts_(parts) {}

  grpc::ServerUnaryReactor* ListJobs(grpc::CallbackServerContext* context,
                                     const v1::ListJobsRequest* request,
                                     v1::ListJobsResponse* response) override {
    return AnswerOnLoop(parts_, context, Role::kViewer, [=, this](const Caller& caller) {
      return WriteJobs(parts_.detached, caller, *request, *response);
    });
  }

  grpc::ServerUnaryReactor* ListUsage(grpc::CallbackServerContext* context,
                                      const v1::ListUsageRequest* request,
                                      v1::ListUsageResponse* response) override {
    return BeginOnLoop(parts_, context, Role::kViewer, [=, this](const Caller&, const Done& done) {
      absl::StatusOr<std::optional<Clock::duration>> period = std::nullopt;
      if (request->has_period()) period = ReadDuration("period", request->period());
      if (!period.ok()) return done(period.status());
      parts_.monitor.usage.Read(*period, [=](const absl::StatusOr<UsageMeter::Totals>& totals) {
        done(totals.ok() ? WriteUsage(*totals, *request, *response) : totals.status());
      });
    });
  }

  grpc::ServerUnaryReactor* Diagnose(grpc::CallbackServerContext* context,
                                     const v1::DiagnoseRequest* /*request*/,
                                     v1::DiagnoseResponse* response) override {
    return AnswerOnLoop(parts_, context, Role::kViewer, [=, this](const Caller&) {
      *response = DescribeFindings(parts_);
      return absl::OkStatus();
    });
  }

 private:
  const Parts& parts_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeStatusService(const Parts& parts) {
  return std::make_unique<StatusService>(parts);
}

absl::StatusOr<std::string> FindingsJson(const Parts& parts) {
  std::string json;
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(DescribeFindings(parts), &json));
  return json;
}

}  // namespace gpuyard::server
