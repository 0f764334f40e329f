#include "server/api/grpc/inference.h"
#include "server/api/infer_messages.h"

namespace gpuyard::server {
namespace {

// The job ends a little before the call's deadline, so that its error can say what it waited for.
absl::StatusOr<std::optional<std::chrono::nanoseconds>> TimeoutOfCall(
    const grpc::CallbackServerContext& context) {
  constexpr std::chrono::nanoseconds kMostMargin = std::chrono::milliseconds(100);
  const std::string_view header = HeaderOf(context, kTimeoutHeader);
  const auto left = context.deadline() - std::chrono::system_clock::now();
  if (!header.empty() || left > std::chrono::years(100)) return ReadTimeoutHeader(header);
  return left - std::min<std::chrono::nanoseconds>(left / 20, kMostMargin);
}

// It deletes itself once gRPC has done with it, which is after the reply.
class UnaryInfer final : public grpc::ServerUnaryReactor {
 public:
  UnaryInfer(const Parts& parts, const grpc::CallbackServerContext& context,
             const inference::ModelInferRequest& request, inference::ModelInferResponse& response)
      : service_(parts.inference), id_(service_.NewId()) {
    InferMessage(parts, context, id_, request,
                 [this, &response](const absl::StatusOr<InferReply>& reply) {
                   if (reply.ok()) WriteInferReply(*reply, response);
                   Finish(ToGrpcStatus(reply.status()));
                 });
  }

  void OnCancel() override { service_.Cancel(id_); }
  void OnDone() override { delete this; }

 private:
  InferenceService& service_;
  const uint64_t id_;
};

class GrpcInferenceService final : public inference::GRPCInferenceService::CallbackService {
 public:
  using Context = grpc::CallbackServerContext;
  using Reactor = grpc::ServerUnaryReactor;

  explicit GrpcInferenceService(const Parts& parts) : parts_(parts) {}

  Reactor* ServerLive(Context* context, const inference::ServerLiveRequest* request,
                      inference::ServerLiveResponse* response) override {
    return AnswerAnyone(context, &InferenceService::ServerLive, request, response);
  }

  Reactor* ServerReady(Context* context, const inference::ServerReadyRequest* request,
                       inference::ServerReadyResponse* response) override {
    return AnswerAnyone(context, &InferenceService::ServerReady, request, response);
  }

  Reactor* ServerMetadata(Context* context, const inference::ServerMetadataRequest* request,
                          inference::ServerMetadataResponse* response) override {
    return Answer(context, Role::kNone, &InferenceService::ServerMetadata, request, response);
  }

  Reactor* ModelReady(Context* context, const inference::ModelReadyRequest* request,
                      inference::ModelReadyResponse* response) override {
    return Answer(context, Role::kUser, &InferenceService::ModelReady, request, response);
  }

  Reactor* ModelMetadata(Context* context, const inference::ModelMetadataRequest* request,
                         inference::ModelMetadataResponse* response) override {
    return Answer(context, Role::kUser, &InferenceService::ModelMetadata, request, response);
  }

  Reactor* ModelInfer(Context* context, const inference::ModelInferRequest* request,
                      inference::ModelInferResponse* response) override {
    return new UnaryInfer(parts_, *context, *request, *response);
  }

  InferStreamReactor* ModelStreamInfer(Context* context) override {
    return StartInferStream(parts_, *context);
  }

  Reactor* ModelConfig(Context* context, const inference::ModelConfigRequest* request,
                       inference::ModelConfigResponse* response) override {
    return Answer(context, Role::kUser, &InferenceService::ModelConfig, request, response);
  }

  Reactor* ModelStatistics(Context* context, const inference::ModelStatisticsRequest* request,
                           inference::ModelStatisticsResponse* response) override {
    return Answer(context, Role::kUser, &InferenceService::ModelStatistics, request, response);
  }

  Reactor* RepositoryIndex(Context* context, const inference::RepositoryIndexRequest* request,
                           inference::RepositoryIndexResponse* response) override {
    return Answer(context, Role::kUser, &InferenceService::RepositoryIndex, request, response);
  }

  Reactor* RepositoryModelLoad(Context* context,
                               const inference::RepositoryModelLoadRequest* request,
                               inference::RepositoryModelLoadResponse* /*response*/) override {
    return BeginOnLoop(parts_, context, Role::kUser,
                       [this, request](const Caller& caller, const Done& done) {
                         const absl::Status parsed = ParsingError(request->unknown_fields());
                         if (!parsed.ok()) return done(parsed);
                         parts_.inference.RepositoryModelLoad(caller, *request, done);
                       });
  }

  Reactor* RepositoryModelUnload(Context* context,
                                 const inference::RepositoryModelUnloadRequest* request,
                                 inference::RepositoryModelUnloadResponse* response) override {
    return Answer(context, Role::kUser, &InferenceService::RepositoryModelUnload, request,
                  response);
  }

 private:
  template <typename Method, typename Request, typename Response>
  Reactor* Answer(Context* context, Role needed, Method method, const Request* request,
                  Response* response) {
    return AnswerOnLoop(parts_, context, needed, [=, this](const Caller& caller) {
      return (parts_.inference.*method)(caller, *request, *response);
    });
  }

  // Like the standard health checks, these need no credentials.
  template <typename Method, typename Request, typename Response>
  Reactor* AnswerAnyone(Context* context, Method method, const Request* request,
                        Response* response) {
    Reactor* reactor = context->DefaultReactor();
    parts_.loop.Post([=, this] {
      reactor->Finish(ToGrpcStatus((parts_.inference.*method)(Caller(), *request, *response)));
    });
    return reactor;
  }

  const Parts& parts_;
};

}  // namespace

void InferMessage(const Parts& parts, const grpc::CallbackServerContext& context, uint64_t id,
                  const inference::ModelInferRequest& message, InferenceService::OnReply on_reply) {
  absl::StatusOr<Caller> caller = IdentifyCaller(parts, context, Role::kUser);
  absl::StatusOr<InferRequest> request = [&]() -> absl::StatusOr<InferRequest> {
    RETURN_IF_ERROR(caller.status());
    RETURN_IF_ERROR(ParsingError(message.unknown_fields()));
    ASSIGN_OR_RETURN(InferRequest read, ReadInferRequest(message));
    ASSIGN_OR_RETURN(read.timeout, TimeoutOfCall(context));
    return read;
  }();
  if (!request.ok()) return on_reply(request.status());
  parts.inference.Infer(id, *std::move(caller), *std::move(request), std::move(on_reply));
}

std::unique_ptr<grpc::Service> MakeInferenceService(const Parts& parts) {
  return std::make_unique<GrpcInferenceService>(parts);
}

}  // namespace gpuyard::server
