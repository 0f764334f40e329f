#include "server/api/grpc/named_model_calls.h"

#include "server/serving/describe.h"

namespace gpuyard::server {
namespace {

// A call that may wait for a model to load, and stops waiting when its client does.
class LoadingCall final : public grpc::ServerUnaryReactor {
 public:
  // `begin` runs as an action.
  static LoadingCall* Start(const Parts& parts, std::function<Publisher::Cancel(Done)> begin) {
    const auto call = std::make_shared<LoadingCall>(parts.loop);
    call->self_ = call;
    parts.loop.Post([call, begin = std::move(begin)] {
      call->cancel_ =
          begin([call](const absl::Status& status) { call->Finish(ToGrpcStatus(status)); });
    });
    return call.get();
  }

  explicit LoadingCall(Executor& executor) : executor_(executor) {}

  void OnCancel() override {
    executor_.Post([call = self_] { call->cancel_(); });
  }
  void OnDone() override { self_.reset(); }

 private:
  Executor& executor_;
  std::shared_ptr<LoadingCall> self_;
  Publisher::Cancel cancel_;
};

grpc::ServerUnaryReactor* RefuseNamedModelCall(grpc::CallbackServerContext& context,
                                               const absl::Status& status) {
  grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
  reactor->Finish(ToGrpcStatus(status));
  return reactor;
}

v1::NamedModel DescribeWithBatching(const NamedModel& model, const Parts& parts) {
  v1::NamedModel message = DescribeNamedModel(model, parts.loader, parts.machine);
  for (v1::ModelVersion& version : *message.mutable_versions()) {
    BatchingVerdict verdict = parts.batcher.Describe(*model.versions.at(version.version()));
    version.mutable_batching_verdict()->set_batched(verdict.batched);
    version.mutable_batching_verdict()->set_reason(std::move(verdict.reason));
  }
  return message;
}

absl::Status WriteNamedModel(const Parts& parts, const std::string& user, std::string_view name,
                             v1::NamedModel& message) {
  ASSIGN_OR_RETURN(const NamedModel* model, parts.catalog.Lookup(user, name));
  message = DescribeWithBatching(*model, parts);
  return absl::OkStatus();
}

// A little before the call's own, so that its client still hears what it was waiting for.
std::optional<Clock::time_point> LoadingDeadline(const grpc::CallbackServerContext& context) {
  constexpr std::chrono::milliseconds kLongestMargin{500};
  const auto left = context.deadline() - std::chrono::system_clock::now();
  if (left > std::chrono::years(1)) return std::nullopt;
  return Clock::now() + left - std::min<Clock::duration>(left / 5, kLongestMargin);
}

absl::StatusOr<PublishRequest> ReadPublishCall(const Parts& parts,
                                               const grpc::CallbackServerContext& context,
                                               const v1::PublishModelRequest& message) {
  ASSIGN_OR_RETURN(Caller caller,
                   IdentifyOwner(parts, context, Identity::kLasting, "publish models"));
  RETURN_IF_ERROR(ParsingError(message.unknown_fields()));
  return ReadPublishRequest(message, std::move(caller), parts.graphs);
}

}  // namespace

grpc::ServerUnaryReactor* AnswerNamedModelCall(const Parts& parts,
                                               grpc::CallbackServerContext* context,
                                               const v1::PublishModelRequest* request,
                                               v1::PublishModelResponse* response) {
  absl::StatusOr<PublishRequest> read = ReadPublishCall(parts, *context, *request);
  if (!read.ok()) return RefuseNamedModelCall(*context, read.status());
  read->deadline = LoadingDeadline(*context);
  return LoadingCall::Start(parts, [&parts, request, response,
                                    read = *std::move(read)](const Done& done) {
    return parts.publisher.Publish(read, [&parts, request, response, done, user = read.caller.user](
                                             const absl::StatusOr<int64_t>& version) {
      if (!version.ok()) return done(version.status());
      response->set_version(*version);
      done(WriteNamedModel(parts, user, request->name(), *response->mutable_model()));
    });
  });
}

grpc::ServerUnaryReactor* AnswerNamedModelCall(const Parts& parts,
                                               grpc::CallbackServerContext* context,
                                               const v1::GetNamedModelRequest* request,
                                               v1::GetNamedModelResponse* response) {
  return AnswerOnLoop(
      parts, context, Role::kViewer, [=, &parts](const Caller& caller) -> absl::Status {
        ASSIGN_OR_RETURN(const ServedRef version,
                         parts.catalog.Find(caller.user, request->name(), request->version()));
        response->set_reference(absl::StrCat(
            "@", version->name, request->version() == 0 ? "" : absl::StrCat(":", version->version),
            "#", version->signature));
        return WriteNamedModel(parts, caller.user, request->name(), *response->mutable_model());
      });
}

grpc::ServerUnaryReactor* AnswerNamedModelCall(const Parts& parts,
                                               grpc::CallbackServerContext* context,
                                               const v1::ListNamedModelsRequest* request,
                                               v1::ListNamedModelsResponse* response) {
  const Role needed = request->all_users() ? Role::kAdmin : Role::kViewer;
  return AnswerOnLoop(parts, context, needed, [=, &parts](const Caller& caller) -> absl::Status {
    // A page ends early once it has this many versions, so that the loop's work stays small.
    constexpr size_t kVersionsPerPage = 200;
    ASSIGN_OR_RETURN(const size_t page_size, ReadPageSize(request->page_size()));
    size_t versions = 0;
    std::string last;
    for (const NamedModel* model :
         request->all_users() ? parts.catalog.ListAll() : parts.catalog.List(caller.user)) {
      // A space sorts before all that a name may have, so tokens are in the list's order.
      std::string token = absl::StrCat(model->name, " ", model->owner);
      if (token <= request->page_token()) continue;
      if (std::cmp_equal(response->models_size(), page_size) || versions >= kVersionsPerPage) {
        response->set_next_page_token(last);
        break;
      }
      *response->add_models() = DescribeWithBatching(*model, parts);
      versions += model->versions.size();
      last = std::move(token);
    }
    return absl::OkStatus();
  });
}

grpc::ServerUnaryReactor* AnswerNamedModelCall(const Parts& parts,
                                               grpc::CallbackServerContext* context,
                                               const v1::UpdateNamedModelRequest* request,
                                               v1::UpdateNamedModelResponse* response) {
  const absl::StatusOr<Caller> caller = IdentifyCaller(parts, *context, Role::kUser);
  if (!caller.ok()) return RefuseNamedModelCall(*context, caller.status());
  Publisher::Settings settings{.deadline = LoadingDeadline(*context)};
  if (request->has_current_version()) settings.current = request->current_version();
  if (request->has_shared()) settings.shared = request->shared();
  if (request->has_keep_loaded()) settings.keep_loaded = request->keep_loaded();
  return LoadingCall::Start(parts, [=, &parts](const Done& done) {
    return parts.publisher.Update(
        *caller, request->name(), settings, [=, &parts](const absl::Status& status) {
          if (!status.ok()) return done(status);
          done(WriteNamedModel(parts, caller->user, request->name(), *response->mutable_model()));
        });
  });
}

grpc::ServerUnaryReactor* AnswerNamedModelCall(const Parts& parts,
                                               grpc::CallbackServerContext* context,
                                               const v1::RemoveNamedModelRequest* request,
                                               v1::RemoveNamedModelResponse* /*response*/) {
  return BeginOnLoop(
      parts, context, Role::kUser, [=, &parts](const Caller& caller, const Done& done) {
        parts.publisher.Remove(
            caller,
            {request->name(), request->version(), request->owner(), request->release_name()}, done);
      });
}

}  // namespace gpuyard::server
