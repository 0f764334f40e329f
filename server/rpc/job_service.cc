#include <grpcpp/support/message_allocator.h>

#include <algorithm>
#include <array>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/rpc/from_proto.h"
#include "server/rpc/services.h"
#include "server/rpc/to_proto.h"

namespace gpuyard::server {
namespace {

constexpr double kQuickSeconds = 0.25;

// A message's many fields then take a few allocations between them, and a small job's just one.
template <typename Request, typename Response>
class ArenaAllocator final : public grpc::MessageAllocator<Request, Response> {
 public:
  grpc::MessageHolder<Request, Response>* AllocateMessages() override { return new Holder; }

 private:
  class Holder final : public grpc::MessageHolder<Request, Response> {
   public:
    Holder() {
      this->set_request(google::protobuf::Arena::Create<Request>(&arena_));
      this->set_response(google::protobuf::Arena::Create<Response>(&arena_));
    }
    void Release() override { delete this; }

   private:
    alignas(std::max_align_t) std::array<char, 8192> first_block_;
    google::protobuf::Arena arena_{first_block_.data(), first_block_.size()};
  };
};

// gRPC and the job each hold it, and it goes when both have done with it.
class UnaryRun final : public grpc::ServerUnaryReactor, public JobObserver {
 public:
  static UnaryRun* Start(Core& core, const v1::RunRequest& message, JobRequest request,
                         v1::RunResponse& response) {
    const ReplyOptions options{.detail = message.options().detail(), .trace = message.trace()};
    const int64_t bytes = RequestBytes(message, request);
    response.set_task(request.caller.task.value_or(0));
    const auto run = std::make_shared<UnaryRun>(core, options, response);
    run->self_ = run;
    core.loop->Post([run, bytes, request = std::move(request)]() mutable {
      run->core_.SubmitAttached(run->id_, std::move(request), bytes, run);
    });
    return run.get();
  }

  UnaryRun(Core& core, const ReplyOptions& options, v1::RunResponse& response)
      : core_(core), options_(options), response_(response), id_(core.next_job_id++) {}

  void OnFinished(absl::StatusOr<JobResult> result) override {
    if (result.ok()) {
      response_.set_job_id(core_.JobName(id_));
      WriteResult(*result, core_.scheduler.machine(), options_, response_);
    }
    Finish(ToGrpcStatus(result.status()));
  }

  void OnCancel() override {
    core_.loop->Post([&core = core_, id = id_] { core.jobs.Cancel(id, absl::CancelledError()); });
  }

  void OnDone() override { self_.reset(); }

 private:
  Core& core_;
  const ReplyOptions options_;
  v1::RunResponse& response_;
  const uint64_t id_;
  std::shared_ptr<UnaryRun> self_;
};

grpc::ServerUnaryReactor* FinishNow(grpc::CallbackServerContext& context,
                                    const absl::Status& status) {
  grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
  reactor->Finish(ToGrpcStatus(status));
  return reactor;
}

class JobService final : public v1::JobService::CallbackService {
 public:
  explicit JobService(Core& core) : core_(core) {
    SetMessageAllocatorFor_Run(&run_allocator_);
    SetMessageAllocatorFor_Prepare(&prepare_allocator_);
  }

  grpc::ServerUnaryReactor* Run(grpc::CallbackServerContext* context, const v1::RunRequest* message,
                                v1::RunResponse* response) override {
    absl::StatusOr<JobRequest> request = ReadUnaryRun(*context, *message);
    if (!request.ok()) return FinishNow(*context, request.status());
    return UnaryRun::Start(core_, *message, *std::move(request), *response);
  }

  grpc::ServerBidiReactor<v1::RunStreamRequest, v1::RunStreamResponse>* RunStream(
      grpc::CallbackServerContext* context) override {
    return StartRunStream(core_, *context);
  }

  grpc::ServerUnaryReactor* Plan(grpc::CallbackServerContext* context,
                                 const v1::PlanRequest* message,
                                 v1::PlanResponse* response) override {
    absl::StatusOr<Caller> caller = IdentifyCaller(core_, *context, Role::kUser);
    if (!caller.ok()) return FinishNow(*context, caller.status());
    absl::StatusOr<JobRequest> request =
        ReadPlanRequest(*message, *std::move(caller), core_.graphs);
    if (!request.ok()) return FinishNow(*context, request.status());
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    core_.loop->Post([this, reactor, message, response, request = *std::move(request)]() mutable {
      core_.jobs.PlanOnly(std::move(request), [=, this](const absl::StatusOr<PlannedJob>& planned) {
        if (planned.ok()) WritePlan(*planned, core_.scheduler.machine(), *message, *response);
        reactor->Finish(ToGrpcStatus(planned.status()));
      });
    });
    return reactor;
  }

  grpc::ServerUnaryReactor* Prepare(grpc::CallbackServerContext* context,
                                    const v1::PrepareRequest* message,
                                    v1::PrepareResponse* response) override {
    const absl::StatusOr<Caller> caller = IdentifyCaller(core_, *context, Role::kUser);
    if (!caller.ok()) return FinishNow(*context, caller.status());
    if (const absl::Status parsed = ParsingError(message->unknown_fields()); !parsed.ok()) {
      return FinishNow(*context, parsed);
    }
    const auto graph = core_.graphs.Add(*caller, message->graph());
    if (graph.ok()) response->set_prepared_id((*graph)->id);
    return FinishNow(*context, graph.status());
  }

 private:
  absl::StatusOr<JobRequest> ReadUnaryRun(const grpc::CallbackServerContext& context,
                                          const v1::RunRequest& message) {
    ASSIGN_OR_RETURN(Caller caller, IdentifyCaller(core_, context, Role::kUser));
    if (std::ranges::any_of(message.inputs(), &v1::Tensor::streamed)) {
      return InvalidArgument("INVALID_REQUEST", "only RunStream takes streamed inputs");
    }
    ASSIGN_OR_RETURN(JobRequest request, ReadRunRequest(message, std::move(caller), core_.graphs));
    request.max_returned_bytes = MaxUnaryOutputBytes(request);
    if (message.quick_only()) request.max_seconds = kQuickSeconds;
    return request;
  }

  Core& core_;
  ArenaAllocator<v1::RunRequest, v1::RunResponse> run_allocator_;
  ArenaAllocator<v1::PrepareRequest, v1::PrepareResponse> prepare_allocator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeJobService(Core& core) {
  return std::make_unique<JobService>(core);
}

}  // namespace gpuyard::server
