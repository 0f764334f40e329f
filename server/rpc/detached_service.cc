#include "server/base/log.h"
#include "server/rpc/job_listing.h"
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
    return AnswerOnLoop(
        core_, context, Role::kUser, [=, this](const Caller& caller) -> absl::Status {
          ASSIGN_OR_RETURN(const FoundJob job, FindJob(core_, caller, request->id()));
          *response->mutable_job() = DescribeJob(core_, caller, job.number);
          return absl::OkStatus();
        });
  }

  grpc::ServerWriteReactor<v1::GetJobResultResponse>* GetJobResult(
      grpc::CallbackServerContext* context, const v1::GetJobResultRequest* request) override {
    return StartResultStream(core_, *context, request->id());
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
  grpc::ServerUnaryReactor* Stop(grpc::CallbackServerContext* context, const std::string& id,
                                 const char* action, decltype(&JobBook::Cancel) stop) {
    return BeginOnLoop(core_, context, Role::kUser,
                       [=, this](const Caller& caller, const Done& done) {
                         const absl::StatusOr<FoundJob> job = FindJob(core_, caller, id);
                         if (!job.ok()) return done(job.status());
                         if (job->owner != caller.user)
                           LogAdminAction(caller.user, action, id, job->owner);
                         if (core_.book.Find(job->number) != nullptr) {
                           return (core_.book.*stop)(job->number, CancelledBy(caller), done);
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
