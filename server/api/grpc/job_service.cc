#include <grpcpp/support/message_allocator.h>

#include <algorithm>
#include <array>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/api/grpc/services.h"
#include "server/service/from_proto.h"
#include "server/service/to_proto.h"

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
  static UnaryRun* Start(const Parts& parts, const v1::RunRequest& message, JobRequest request,
                         const SubmitOptions& submit_options, v1::RunResponse& response) {
    const ReplyOptions options{.detail = message.options().detail(), .trace = message.trace()};
    response.set_task(request.caller.task.value_or(0));
    const auto run = std::make_shared<UnaryRun>(parts, options, response);
    run->self_ = run;
    parts.loop.Post([run, submit_options, request = std::move(request)]() mutable {
      const Parts& server = run->parts_;
      if (server.registry.submitted() > 1) server.loop.NoteCrowd();
      server.jobs.Submit(run->id_, std::move(request), submit_options, run);
    });
    return run.get();
  }

  UnaryRun(const Parts& parts, const ReplyOptions& options, v1::RunResponse& response)
      : parts_(parts), options_(options), response_(response), id_(parts.jobs.NewId()) {}

  void OnFinished(absl::StatusOr<JobResult> result) override {
    if (result.ok()) {
      response_.set_job_id(parts_.registry.NameOf(id_));
      WriteResult(*result, parts_.machine, options_, response_);
    }
    Finish(ToGrpcStatus(result.status()));
  }

  void OnCancel() override {
    parts_.loop.Post([&jobs = parts_.jobs, id = id_] { jobs.Cancel(id, absl::CancelledError()); });
  }

  void OnDone() override { self_.reset(); }

 private:
  const Parts& parts_;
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

class GrpcJobService final : public v1::JobService::CallbackService {
 public:
  explicit GrpcJobService(const Parts& parts) : parts_(parts) {
    SetMessageAllocatorFor_Run(&run_allocator_);
    SetMessageAllocatorFor_Prepare(&prepare_allocator_);
  }

  grpc::ServerUnaryReactor* Run(grpc::CallbackServerContext* context, const v1::RunRequest* message,
                                v1::RunResponse* response) override {
    absl::StatusOr<JobRequest> request = ReadUnaryRun(*context, *message);
    if (!request.ok()) return FinishNow(*context, request.status());
    const absl::StatusOr<SubmitOptions> options = ReadSubmitOptions(*context, *message, *request);
    if (!options.ok()) return FinishNow(*context, options.status());
    return UnaryRun::Start(parts_, *message, *std::move(request), *options, *response);
  }

  grpc::ServerBidiReactor<v1::RunStreamRequest, v1::RunStreamResponse>* RunStream(
      grpc::CallbackServerContext* context) override {
    return StartRunStream(parts_, *context);
  }

  grpc::ServerUnaryReactor* Plan(grpc::CallbackServerContext* context,
                                 const v1::PlanRequest* message,
                                 v1::PlanResponse* response) override {
    absl::StatusOr<Caller> caller = IdentifyCaller(parts_, *context, Role::kUser);
    if (!caller.ok()) return FinishNow(*context, caller.status());
    if (const absl::Status parsed = ParsingError(message->unknown_fields()); !parsed.ok()) {
      return FinishNow(*context, parsed);
    }
    absl::StatusOr<JobRequest> request =
        ReadPlanRequest(*message, *std::move(caller), parts_.graphs);
    if (!request.ok()) return FinishNow(*context, request.status());
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    parts_.loop.Post([this, reactor, message, response, request = *std::move(request)]() mutable {
      parts_.jobs.Plan(std::move(request), [=, this](const absl::StatusOr<PlannedJob>& planned) {
        if (planned.ok()) WritePlan(*planned, parts_.machine, *message, *response);
        reactor->Finish(ToGrpcStatus(planned.status()));
      });
    });
    return reactor;
  }

  grpc::ServerUnaryReactor* Prepare(grpc::CallbackServerContext* context,
                                    const v1::PrepareRequest* message,
                                    v1::PrepareResponse* response) override {
    const absl::StatusOr<Caller> caller = IdentifyCaller(parts_, *context, Role::kUser);
    if (!caller.ok()) return FinishNow(*context, caller.status());
    if (const absl::Status parsed = ParsingError(message->unknown_fields()); !parsed.ok()) {
      return FinishNow(*context, parsed);
    }
    const auto graph = parts_.graphs.Add(*caller, message->graph());
    if (graph.ok()) response->set_prepared_id((*graph)->id);
    return FinishNow(*context, graph.status());
  }

 private:
  absl::StatusOr<JobRequest> ReadUnaryRun(const grpc::CallbackServerContext& context,
                                          const v1::RunRequest& message) {
    ASSIGN_OR_RETURN(Caller caller, IdentifyCaller(parts_, context, Role::kUser));
    RETURN_IF_ERROR(ParsingError(message.unknown_fields()));
    if (std::ranges::any_of(message.inputs(), &v1::Tensor::streamed) ||
        std::ranges::any_of(message.inputs(), &v1::Tensor::has_filling_segment_id)) {
      return InvalidArgument("INVALID_REQUEST", "only RunStream takes streamed inputs");
    }
    ASSIGN_OR_RETURN(JobRequest request, ReadRunRequest(message, std::move(caller), parts_.graphs));
    request.max_returned_bytes = MaxUnaryOutputBytes(request);
    if (message.quick_only()) request.max_seconds = kQuickSeconds;
    return request;
  }

  const Parts& parts_;
  ArenaAllocator<v1::RunRequest, v1::RunResponse> run_allocator_;
  ArenaAllocator<v1::PrepareRequest, v1::PrepareResponse> prepare_allocator_;
};

}  // namespace

absl::StatusOr<SubmitOptions> ReadSubmitOptions(const grpc::CallbackServerContext& context,
                                                const v1::RunRequest& message,
                                                const JobRequest& request) {
  constexpr std::chrono::milliseconds kLongest = std::chrono::years(100);
  SubmitOptions options{.request_bytes = RequestBytes(message, request)};
  const std::string_view timeout = HeaderOf(context, "gpuyard-timeout-ms");
  if (timeout.empty()) return options;
  int64_t milliseconds = 0;
  if (!absl::SimpleAtoi(timeout, &milliseconds) || milliseconds < 0) {
    return InvalidArgument("INVALID_REQUEST",
                           "the header gpuyard-timeout-ms must be a whole number of milliseconds");
  }
  options.timeout = std::min(std::chrono::milliseconds(milliseconds), kLongest);
  return options;
}

std::unique_ptr<grpc::Service> MakeJobService(const Parts& parts) {
  return std::make_unique<GrpcJobService>(parts);
}

}  // namespace gpuyard::server
