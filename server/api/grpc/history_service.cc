// What the devices have been doing, and what happened inside recent jobs.

#include "common/text.h"
#include "server/api/grpc/services.h"
#include "server/detached/job_listing.h"
#include "server/service/from_proto.h"

namespace gpuyard::server {
namespace {

absl::StatusOr<std::chrono::seconds> ReadHistoryPeriod(
    const v1::ListDeviceHistoryRequest& request) {
  if (!request.has_period()) return std::chrono::hours(1);
  ASSIGN_OR_RETURN(const Clock::duration period, ReadDuration("period", request.period()));
  if (period <= Clock::duration::zero() || period > DeviceHistory::kLongestPeriod) {
    return InvalidArgument("INVALID_REQUEST",
                           "period must be above zero and at most 30 days, which is all that the "
                           "server keeps");
  }
  return std::chrono::ceil<std::chrono::seconds>(period);
}

absl::Status WriteHistory(const Parts& parts, const v1::ListDeviceHistoryRequest& request,
                          v1::ListDeviceHistoryResponse& response) {
  // It bounds the time that a page takes on the loop.
  constexpr size_t kMostDevices = 16;
  ASSIGN_OR_RETURN(const std::chrono::seconds period, ReadHistoryPeriod(request));
  ASSIGN_OR_RETURN(const size_t page_size, ReadPageSize(request.page_size()));
  if (request.max_steps() < 0) {
    return InvalidArgument("INVALID_REQUEST", "max_steps must not be negative");
  }
  uint32_t first = 0;
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &first)) {
    return InvalidArgument("INVALID_REQUEST", "page_token did not come from this list");
  }
  std::vector<int32_t> devices;
  for (int32_t i = 0; i < std::ssize(parts.machine.devices); ++i) {
    if (request.device().empty() || parts.machine.devices[i].name == request.device()) {
      devices.push_back(i);
    }
  }
  if (devices.empty()) {
    return MakeError(absl::StatusCode::kFailedPrecondition, "DEVICE_NOT_FOUND",
                     absl::StrCat("no device has the name ", Quote(request.device()),
                                  "; give one such as ", parts.machine.devices.front().name),
                     {{"device", request.device()}});
  }
  const size_t end = std::min(first + std::min(page_size, kMostDevices), devices.size());
  for (size_t i = first; i < end; ++i) {
    *response.add_history() =
        parts.device_history.Describe(devices[i], period, request.max_steps());
  }
  if (end < devices.size()) response.set_next_page_token(absl::StrCat(end));
  return absl::OkStatus();
}

absl::StatusOr<ReportStore::Reader> FindReport(const Parts& parts, const Caller& caller,
                                               const std::string& id) {
  ASSIGN_OR_RETURN(const FoundJob job, FindJob(parts.detached, caller, id));
  // A graph is its owner's data, which not even an admin may read.
  if (job.owner != caller.user) return JobNotFound(id);
  ReportStore::Reader reader = parts.reports.Find(job.number);
  if (reader != nullptr) return reader;
  return MakeError(absl::StatusCode::kNotFound, "REPORT_NOT_FOUND",
                   absl::StrCat("job ", id,
                                " has no report: it has not been planned, or the server has "
                                "restarted or has no room for it (--report-memory)"),
                   {{"job", id}});
}

class HistoryService final : public v1::HistoryService::CallbackService {
 public:
  explicit HistoryService(const Parts& parts) : parts_(parts) {}

  grpc::ServerUnaryReactor* ListDeviceHistory(grpc::CallbackServerContext* context,
                                              const v1::ListDeviceHistoryRequest* request,
                                              v1::ListDeviceHistoryResponse* response) override {
    return AnswerOnLoop(parts_, context, Role::kViewer, [=, this](const Caller&) {
      return WriteHistory(parts_, *request, *response);
    });
  }

  grpc::ServerUnaryReactor* GetJobReport(grpc::CallbackServerContext* context,
                                         const v1::GetJobReportRequest* request,
                                         v1::GetJobReportResponse* response) override {
    return BeginOnLoop(
        parts_, context, Role::kUser, [=, this](const Caller& caller, const Done& done) {
          absl::StatusOr<ReportStore::Reader> reader = FindReport(parts_, caller, request->id());
          if (!reader.ok()) return done(reader.status());
          parts_.loop.Offload([read = *std::move(reader), response, done] {
            *response->mutable_report() = read();
            done(absl::OkStatus());
          });
        });
  }

 private:
  const Parts& parts_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeHistoryService(const Parts& parts) {
  return std::make_unique<HistoryService>(parts);
}

}  // namespace gpuyard::server
