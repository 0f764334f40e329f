#include "server/api/grpc/upload_call.h"
#include "server/detached/job_listing.h"
#include "server/detached/submission.h"

namespace gpuyard::server {
namespace {

class SubmitJobCall final
    : public UploadCall<grpc::ServerReadReactor<v1::SubmitJobRequest>, v1::SubmitJobRequest> {
 public:
  SubmitJobCall(const Parts& parts, grpc::CallbackServerContext& context,
                v1::SubmitJobResponse& response)
      : UploadCall(parts), context_(context), response_(response) {}

 private:
  void OnStart(v1::SubmitJobRequest& first) override {
    SubmitDetached(parts().detached, {.caller = caller(),
                                      .start = *first.mutable_start(),
                                      .read = reader(),
                                      .is_cancelled = [this] { return context_.IsCancelled(); },
                                      .answer =
                                          [this](absl::StatusOr<v1::Job> job) {
                                            if (job.ok()) response_.mutable_job()->Swap(&*job);
                                            End(job.status());
                                          }});
  }

  grpc::CallbackServerContext& context_;
  v1::SubmitJobResponse& response_;
};

class DetachedJobService final : public v1::DetachedJobService::CallbackService {
 public:
  explicit DetachedJobService(const Parts& parts) : parts_(parts) {}

  grpc::ServerReadReactor<v1::SubmitJobRequest>* SubmitJob(
      grpc::CallbackServerContext* context, v1::SubmitJobResponse* response) override {
    const auto call = std::make_shared<SubmitJobCall>(parts_, *context, *response);
    call->Begin(IdentifyOwner(parts_, *context, Identity::kLasting, "submit detached jobs"));
    return call.get();
  }

  grpc::ServerUnaryReactor* GetJob(grpc::CallbackServerContext* context,
                                   const v1::GetJobRequest* request,
                                   v1::GetJobResponse* response) override {
    return BeginOnLoop(parts_, context, Role::kUser,
                       [=, this](const Caller& caller, const Done& done) {
                         server::GetJob(parts_.detached, caller, *request, *response, done);
                       });
  }

  grpc::ServerWriteReactor<v1::GetJobResultResponse>* GetJobResult(
      grpc::CallbackServerContext* context, const v1::GetJobResultRequest* request) override {
    return StartResultStream(parts_, *context, *request);
  }

  grpc::ServerUnaryReactor* CancelJob(grpc::CallbackServerContext* context,
                                      const v1::CancelJobRequest* request,
                                      v1::CancelJobResponse* /*response*/) override {
    return Stop(context, request->id(), DetachedJobs::Disposal::kCancel);
  }

  grpc::ServerUnaryReactor* DeleteJob(grpc::CallbackServerContext* context,
                                      const v1::DeleteJobRequest* request,
                                      v1::DeleteJobResponse* /*response*/) override {
    return Stop(context, request->id(), DetachedJobs::Disposal::kDelete);
  }

 private:
  grpc::ServerUnaryReactor* Stop(grpc::CallbackServerContext* context, const std::string& id,
                                 DetachedJobs::Disposal disposal) {
    return BeginOnLoop(parts_, context, Role::kUser,
                       [=, this](const Caller& caller, const Done& done) {
                         parts_.detached.Stop(caller, id, disposal, done);
                       });
  }

  const Parts& parts_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeDetachedJobService(const Parts& parts) {
  return std::make_unique<DetachedJobService>(parts);
}

}  // namespace gpuyard::server
