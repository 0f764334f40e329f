#include "common/text.h"
#include "server/api/grpc/named_model_calls.h"
#include "server/api/grpc/upload_call.h"
#include "server/service/model_upload.h"
#include "server/service/to_proto.h"
#include "server/serving/describe.h"

namespace gpuyard::server {
namespace {

v1::Model DescribeModel(const Model& model, const Parts& parts) {
  const ModelContent& content = *model.content;
  v1::Model message;
  message.set_id(content.id);
  message.set_name(model.name);
  message.set_owner(model.owner);
  message.set_size_bytes(content.bytes);
  WritePorts(content.inputs, *message.mutable_inputs());
  WritePorts(content.outputs, *message.mutable_outputs());
  for (const std::string& op : content.imported.obstacles) message.add_unsupported_ops(op);
  for (const int32_t device : ReadyDevices(model))
    message.add_replicas(parts.machine.devices[device].name);
  message.set_keep_loaded(model.keep_loaded);
  *message.mutable_last_use_time() = ToTimestamp(model.last_used);
  BatchingVerdict verdict = parts.batcher.Describe(model.content);
  message.mutable_batching_verdict()->set_batched(verdict.batched);
  message.mutable_batching_verdict()->set_reason(std::move(verdict.reason));
  return message;
}

class UploadModelCall final
    : public UploadCall<grpc::ServerReadReactor<v1::UploadModelRequest>, v1::UploadModelRequest> {
 public:
  UploadModelCall(const Parts& parts, v1::UploadModelResponse& response)
      : UploadCall(parts), response_(response) {}

 private:
  void OnStart(v1::UploadModelRequest& first) override {
    const std::string& name = first.start().name();
    ReceiveModel(parts().models, caller().user, first.start(), reader(),
                 [this, name](const absl::StatusOr<ModelRef>& model) {
                   if (!model.ok()) {
                     return End(WithContext(model.status(),
                                            name.empty() ? "the model" : "model " + Quote(name)));
                   }
                   parts().batcher.PrepareDescription((*model)->content, [this, model = *model] {
                     *response_.mutable_model() = DescribeModel(*model, parts());
                     End(absl::OkStatus());
                   });
                 });
  }

  v1::UploadModelResponse& response_;
};

class ModelService final : public v1::ModelService::CallbackService {
 public:
  explicit ModelService(const Parts& parts) : parts_(parts) {}

  grpc::ServerReadReactor<v1::UploadModelRequest>* UploadModel(
      grpc::CallbackServerContext* context, v1::UploadModelResponse* response) override {
    const auto call = std::make_shared<UploadModelCall>(parts_, *response);
    call->Begin(IdentifyOwner(parts_, *context, Identity::kForOneProcess, "upload models"));
    return call.get();
  }

  grpc::ServerUnaryReactor* GetModel(grpc::CallbackServerContext* context,
                                     const v1::GetModelRequest* request,
                                     v1::GetModelResponse* response) override {
    return AnswerOnLoop(
        parts_, context, Role::kUser, [=, this](const Caller& caller) -> absl::Status {
          ASSIGN_OR_RETURN(const ModelRef model, parts_.models.Find(caller.user, request->id()));
          *response->mutable_model() = DescribeModel(*model, parts_);
          return absl::OkStatus();
        });
  }

  grpc::ServerUnaryReactor* ListModels(grpc::CallbackServerContext* context,
                                       const v1::ListModelsRequest* request,
                                       v1::ListModelsResponse* response) override {
    return AnswerOnLoop(parts_, context, Role::kUser, [=, this](const Caller& caller) {
      std::vector<v1::Model> list;
      for (const ModelRef& model : parts_.models.List(caller.user)) {
        list.push_back(DescribeModel(*model, parts_));
      }
      return WritePage(*request, std::move(list), *response->mutable_models(), *response);
    });
  }

  grpc::ServerUnaryReactor* UpdateModel(grpc::CallbackServerContext* context,
                                        const v1::UpdateModelRequest* request,
                                        v1::UpdateModelResponse* response) override {
    return AnswerOnLoop(
        parts_, context, Role::kUser, [=, this](const Caller& caller) -> absl::Status {
          ASSIGN_OR_RETURN(const ModelRef model, parts_.models.Find(caller.user, request->id()));
          if (request->has_keep_loaded()) model->keep_loaded = request->keep_loaded();
          *response->mutable_model() = DescribeModel(*model, parts_);
          return absl::OkStatus();
        });
  }

  grpc::ServerUnaryReactor* UnloadModels(grpc::CallbackServerContext* context,
                                         const v1::UnloadModelsRequest* request,
                                         v1::UnloadModelsResponse* /*response*/) override {
    return AnswerOnLoop(parts_, context, Role::kUser, [=, this](const Caller& caller) {
      RETURN_IF_ERROR(ParsingError(request->unknown_fields()));
      for (const std::string& id : request->ids()) parts_.models.Unload(caller.user, id);
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* PublishModel(grpc::CallbackServerContext* context,
                                         const v1::PublishModelRequest* request,
                                         v1::PublishModelResponse* response) override {
    return AnswerNamedModelCall(parts_, context, request, response);
  }

  grpc::ServerUnaryReactor* GetNamedModel(grpc::CallbackServerContext* context,
                                          const v1::GetNamedModelRequest* request,
                                          v1::GetNamedModelResponse* response) override {
    return AnswerNamedModelCall(parts_, context, request, response);
  }

  grpc::ServerUnaryReactor* ListNamedModels(grpc::CallbackServerContext* context,
                                            const v1::ListNamedModelsRequest* request,
                                            v1::ListNamedModelsResponse* response) override {
    return AnswerNamedModelCall(parts_, context, request, response);
  }

  grpc::ServerUnaryReactor* UpdateNamedModel(grpc::CallbackServerContext* context,
                                             const v1::UpdateNamedModelRequest* request,
                                             v1::UpdateNamedModelResponse* response) override {
    return AnswerNamedModelCall(parts_, context, request, response);
  }

  grpc::ServerUnaryReactor* RemoveNamedModel(grpc::CallbackServerContext* context,
                                             const v1::RemoveNamedModelRequest* request,
                                             v1::RemoveNamedModelResponse* response) override {
    return AnswerNamedModelCall(parts_, context, request, response);
  }

 private:
  const Parts& parts_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeModelService(const Parts& parts) {
  return std::make_unique<ModelService>(parts);
}

}  // namespace gpuyard::server
