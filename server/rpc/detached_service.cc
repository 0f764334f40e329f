#include "common/text.h"
#include "server/base/log.h"
#include "server/rpc/job_listing.h"
#include "server/rpc/result_stream.h"
#include "server/rpc/services.h"

namespace gpuyard::server {
namespace {

absl::Status CancelledBy(const Caller& caller) {
  return MakeError(absl::StatusCode::kCancelled, "JOB_CANCELLED",
                   absl::StrCat(caller.user, " cancelled the job"));
}

class DetachedJobService final : public v1::DetachedJobService::CallbackService {
 public:
  explicit DetachedJobService(Core& core) : core_(core) {}

  grpc::ServerReadReactor<v1::SubmitJobRequest>* SubmitJob(
      grpc::CallbackServerContext* context, v1::SubmitJobResponse* response) override {
    return StartSubmission(core_, *context, *response);
  }

  grpc::ServerUnaryReactor* GetJob(grpc::CallbackServerContext* context,
                                   const v1::GetJobRequest* request,
                                   v1::GetJobResponse* response) override {
    return BeginOnLoop(core_, context, Role::kUser,
                       [=, this](const Caller& caller, const Done& done) {
                         if (request->id().empty() && !request->request_id().empty()) {
                           return GetJobOfRequest(caller, request->request_id(), *response, done);
                         }
                         const absl::StatusOr<FoundJob> job = FindJob(core_, caller, request->id());
                         if (job.ok())
                           *response->mutable_job() = DescribeJob(core_, caller, job->number);
                         done(job.status());
                       });
  }

  grpc::ServerWriteReactor<v1::GetJobResultResponse>* GetJobResult(
      grpc::CallbackServerContext* context, const v1::GetJobResultRequest* request) override {
    return StartResultStream(core_, *context, *request);
  }

  grpc::ServerUnaryReactor* CancelJob(grpc::CallbackServerContext* context,
                                      const v1::CancelJobRequest* request,
                                      v1::CancelJobResponse* /*response*/) override {
    return Stop(context, request->id(), "cancel job", &JobBook::Cancel);
  }

  grpc::ServerUnaryReactor* DeleteJob(grpc::CallbackServerContext* context,
                                      const v1::DeleteJobRequest* request,
                                      v1::DeleteJobResponse* /*response*/) override {
    return Stop(context, request->id(), "delete job", &JobBook::Delete);
  }

 private:
  void GetJobOfRequest(const Caller& caller, const std::string& request_id,
                       v1::GetJobResponse& response, const Done& done) {
    const DetachedJob* job = FindJobOfRequest(core_, caller, request_id);
    if (job == nullptr) {
      return done(MakeError(absl::StatusCode::kNotFound, "JOB_NOT_FOUND",
                            absl::StrCat("you have no job with the request id ", Quote(request_id),
                                         " on this server"),
                            {{"request_id", request_id}}));
    }
    if (!job->stored) {
      return core_.book.AfterPendingWrites([this, caller, request_id, &response, done] {
        GetJobOfRequest(caller, request_id, response, done);
      });
    }
    *response.mutable_job() = DescribeJob(core_, caller, job->number);
    done(absl::OkStatus());
  }

  grpc::ServerUnaryReactor* Stop(grpc::CallbackServerContext* context, const std::string& id,
                                 const char* action, decltype(&JobBook::Cancel) stop) {
    return BeginOnLoop(
        core_, context, Role::kUser, [=, this](const Caller& caller, const Done& done) {
          const absl::StatusOr<FoundJob> job = FindJob(core_, caller, id);
          if (!job.ok()) return done(job.status());
          if (job->owner != caller.user) LogAdminAction(caller.user, action, id, job->owner);
          if (const DetachedJob* detached = core_.book.Find(job->number)) {
            // An owner who stops a job has no need to fetch the news of that.
            const bool knows_its_end = job->owner == caller.user && !detached->end_time.has_value();
            (core_.book.*stop)(job->number, CancelledBy(caller), done);
            if (knows_its_end) core_.book.NoteFetched(job->number);
            return;
          }
          core_.jobs.Cancel(job->number, CancelledBy(caller));
          done(absl::OkStatus());
        });
  }

  Core& core_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeDetachedJobService(Core& core) {
  return std::make_unique<DetachedJobService>(core);
}

}  // namespace gpuyard::server
