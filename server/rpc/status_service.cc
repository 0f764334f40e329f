// What the machine is used for, and what is wrong with it.

#include <google/protobuf/json/json.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "server/monitor/findings.h"
#include "server/rpc/from_proto.h"
#include "server/rpc/rpc_server.h"
#include "server/rpc/services.h"

namespace gpuyard::server {
namespace {

// An error's message quotes the graph, which is its owner's business.
std::string FailureText(const JobRecord& job, const Caller& caller) {
  const bool may_read = caller.user == job.owner || (caller.session && caller.session->is_admin);
  if (may_read) return std::string(job.status.message());
  const std::string reason = ErrorReason(job.status);
  return reason.empty() ? absl::StatusCodeToString(job.status.code()) : reason;
}

void WriteJob(const JobRecord& job, const Core& core, const Caller& caller, v1::Job& message) {
  message.set_id(core.JobName(job.id));
  message.set_owner(job.owner);
  message.set_state(JobStateName(job));
  if (job.state == JobRecord::State::kWaiting) message.set_state_cause(job.waiting_for);
  if (!job.status.ok()) message.set_state_cause(FailureText(job, caller));
  message.set_priority(job.priority);
  message.set_queue_position(job.queue_position);
  for (const int32_t device : job.devices) {
    message.add_devices(core.pool.inventory().devices[device].name);
  }
  message.set_nodes(job.nodes);
  message.set_fraction(job.fraction);
  *message.mutable_create_time() = google::protobuf::util::TimeUtil::NanosecondsToTimestamp(
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch() -
                               (Clock::now() - job.arrival))
          .count());
  message.set_wait_seconds(job.wait_seconds);
  message.set_run_seconds(job.run_seconds);
  message.set_predicted_seconds(job.predicted_seconds);
  message.set_fallback_cause(job.fallback_cause);
}

// A token is the last id of the page before, so that new jobs shift nothing.
absl::Status WriteJobs(Core& core, const Caller& caller, const v1::ListJobsRequest& request,
                       v1::ListJobsResponse& response) {
  ASSIGN_OR_RETURN(const size_t page_size, ReadPageSize(request.page_size()));
  uint64_t before = UINT64_MAX;
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &before)) {
    return InvalidArgument("INVALID_REQUEST", "page_token did not come from ListJobs");
  }
  const std::vector<JobRecord> active = core.scheduler.ActiveJobs();
  std::vector<const JobRecord*> jobs;
  if (!request.active_only()) jobs = core.monitor.history.Jobs();
  jobs.reserve(jobs.size() + active.size());
  for (const JobRecord& job : active) jobs.push_back(&job);
  std::erase_if(jobs, [&](const JobRecord* job) { return job->id >= before; });
  std::ranges::sort(jobs, std::greater(), &JobRecord::id);
  if (jobs.size() > page_size) {
    jobs.resize(page_size);
    response.set_next_page_token(absl::StrCat(jobs.back()->id));
  }
  for (const JobRecord* job : jobs) WriteJob(*job, core, caller, *response.add_jobs());
  return absl::OkStatus();
}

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

v1::DiagnoseResponse DescribeFindings(const Core& core) {
  v1::DiagnoseResponse response;
  for (const Finding& finding : Diagnose(core.monitor, core.loop->Now())) {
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
  explicit StatusService(Core& core) : core_(core) {}

  grpc::ServerUnaryReactor* ListJobs(grpc::CallbackServerContext* context,
                                     const v1::ListJobsRequest* request,
                                     v1::ListJobsResponse* response) override {
    return AnswerOnLoop(core_, context, [=, this](const Caller& caller) {
      return WriteJobs(core_, caller, *request, *response);
    });
  }

  grpc::ServerUnaryReactor* ListUsage(grpc::CallbackServerContext* context,
                                      const v1::ListUsageRequest* request,
                                      v1::ListUsageResponse* response) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    absl::StatusOr<std::optional<Clock::duration>> period = std::nullopt;
    if (request->has_period()) period = ReadDuration("period", request->period());
    if (!period.ok()) {
      reactor->Finish(ToGrpcStatus(period.status()));
      return reactor;
    }
    core_.loop->Post([=, this] {
      core_.monitor.usage.Read(*period, [=](const absl::StatusOr<UsageMeter::Totals>& totals) {
        reactor->Finish(
            ToGrpcStatus(totals.ok() ? WriteUsage(*totals, *request, *response) : totals.status()));
      });
    });
    return reactor;
  }

  grpc::ServerUnaryReactor* Diagnose(grpc::CallbackServerContext* context,
                                     const v1::DiagnoseRequest* /*request*/,
                                     v1::DiagnoseResponse* response) override {
    return AnswerOnLoop(core_, context, [=, this](const Caller&) {
      *response = DescribeFindings(core_);
      return absl::OkStatus();
    });
  }

 private:
  Core& core_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeStatusService(Core& core) {
  return std::make_unique<StatusService>(core);
}

absl::StatusOr<std::string> FindingsJson(const Core& core) {
  std::string json;
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(DescribeFindings(core), &json));
  return json;
}

}  // namespace gpuyard::server
