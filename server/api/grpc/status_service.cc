// What the machine is used for, and what is wrong with it.

#include <absl/strings/str_cat.h>
#include <google/protobuf/json/json.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "common/date_text.h"
#include "gpuyard/errors.h"
#include "server/api/grpc/rpc_server.h"
#include "server/api/grpc/services.h"
#include "server/detached/job_listing.h"
#include "server/monitor/findings.h"
#include "server/service/from_proto.h"

namespace gpuyard::server {
namespace {

v1::Usage DescribeUsage(const std::string& user, const GpuSeconds& seconds) {
  constexpr double kHour = 3600;
  // Sums in different orders differ in their last digits.
  const auto rest = [](double whole, double part) {
    return whole - part > 1e-9 * whole ? (whole - part) / kHour : 0;
  };
  v1::Usage usage;
  usage.set_user(user);
  usage.set_job_gpu_hours(seconds.jobs / kHour);
  usage.set_leased_gpu_hours(seconds.leased / kHour);
  usage.set_unleased_gpu_hours(seconds.unleased / kHour);
  if (seconds.used + seconds.idle > 0 || seconds.leased == 0) {
    usage.set_used_gpu_hours(seconds.used / kHour);
    usage.set_idle_gpu_hours(seconds.idle / kHour);
  }
  usage.set_unmeasured_gpu_hours(rest(seconds.leased, seconds.used + seconds.idle));
  if (seconds.metered > 0) usage.set_energy_kwh(seconds.joules / kHour / 1000);
  usage.set_unmetered_gpu_hours(rest(seconds.total(), seconds.metered));
  return usage;
}

absl::Status WriteUsage(const UsageMeter::Totals& totals, const v1::ListUsageRequest& request,
                        v1::ListUsageResponse& response) {
  std::vector<v1::Usage> list;
  list.reserve(totals.size());
  for (const auto& [user, seconds] : totals) list.push_back(DescribeUsage(user, seconds));
  return WritePage(request, std::move(list), *response.mutable_usage(), response);
}

// A Timestamp reaches further than the clock does, and nothing is on record so far away.
WallTime ReadUsageTime(const google::protobuf::Timestamp& time) {
  constexpr int64_t kYear2200 = 7'258'118'400;
  return WallTime(std::chrono::seconds(std::clamp<int64_t>(time.seconds(), 0, kYear2200)));
}

absl::StatusOr<UsageMeter::Range> ReadUsageRange(const v1::ListUsageRequest& request) {
  UsageMeter::Range range;
  if (request.has_period() && request.has_start_time()) {
    return InvalidArgument("INVALID_REQUEST", "give usage a period or a start, not both");
  }
  if (request.has_period()) {
    ASSIGN_OR_RETURN(const Clock::duration period, ReadDuration("period", request.period()));
    range.start = std::chrono::system_clock::now() - period;
  }
  if (request.has_start_time()) range.start = ReadUsageTime(request.start_time());
  if (request.has_end_time()) range.end = ReadUsageTime(request.end_time());
  if (range.start && range.end && *range.end <= *range.start) {
    return InvalidArgument(
        "INVALID_REQUEST",
        absl::StrCat("the range starts at ", DateTimeText(absl::FromChrono(*range.start)),
                     " and ends at ", DateTimeText(absl::FromChrono(*range.end)),
                     "; give an end that is after the start"));
  }
  return range;
}

absl::Status WriteGpuNumbers(const GpuNumbering& numbering, v1::GetGpuNumbersResponse& response) {
  if (!numbering.obstacle.empty()) {
    return MakeError(absl::StatusCode::kFailedPrecondition, "NO_GPU_NUMBERS",
                     absl::StrCat("the GPUs cannot be named by number: ", numbering.obstacle,
                                  "; leave out the option `numbers`, to get UUIDs"));
  }
  for (const auto& [uuid, numbers] : numbering.by_uuid) {
    v1::GpuNumber& gpu = *response.add_gpus();
    gpu.set_uuid(uuid);
    gpu.set_pci_order(numbers.pci_order);
    if (numbers.default_order.has_value()) gpu.set_default_order(*numbers.default_order);
  }
  for (const int32_t file : numbering.device_files) response.add_device_files(file);
  return absl::OkStatus();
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
      const absl::StatusOr<UsageMeter::Range> range = ReadUsageRange(*request);
      if (!range.ok()) return done(range.status());
      parts_.monitor.usage.Read(*range, [=](const absl::StatusOr<UsageMeter::Totals>& totals) {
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

  grpc::ServerUnaryReactor* GetGpuNumbers(grpc::CallbackServerContext* context,
                                          const v1::GetGpuNumbersRequest* /*request*/,
                                          v1::GetGpuNumbersResponse* response) override {
    return AnswerOnLoop(parts_, context, Role::kViewer, [=, this](const Caller&) {
      return WriteGpuNumbers(parts_.monitor.sources.pool.inventory().numbering, *response);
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
