#include <absl/strings/cord.h>

#include <cstring>

#include "common/text.h"
#include "server/rpc/from_proto.h"
#include "server/rpc/services.h"
#include "server/rpc/to_proto.h"

namespace gpuyard::server {
namespace {

void WritePorts(const std::vector<OnnxPort>& ports,
                google::protobuf::RepeatedPtrField<v1::ModelPort>& messages) {
  for (const OnnxPort& port : ports) {
    v1::ModelPort& message = *messages.Add();
    message.set_name(port.name);
    message.set_dtype(port.dtype);
    message.set_any_shape(!port.shape.has_value());
    if (port.shape.has_value())
      message.mutable_shape()->Add(port.shape->begin(), port.shape->end());
  }
}

v1::Model DescribeModel(const Model& model, const Machine& machine) {
  const ModelContent& content = *model.content;
  v1::Model message;
  message.set_id(content.id);
  message.set_name(model.name);
  message.set_owner(model.owner);
  message.set_size_bytes(content.bytes);
  WritePorts(content.inputs, *message.mutable_inputs());
  WritePorts(content.outputs, *message.mutable_outputs());
  for (const std::string& op : content.imported.obstacles) message.add_unsupported_ops(op);
  std::set<int32_t> devices;
  for (const WeightSet& set : model.weight_sets)
    devices.insert(set.devices.begin(), set.devices.end());
  for (const std::shared_ptr<ModelWorker>& worker : model.workers) {
    if (worker->usable()) devices.insert(worker->device());
  }
  for (const int32_t device : devices) message.add_replicas(machine.devices[device].name);
  message.set_keep_loaded(model.keep_loaded);
  *message.mutable_last_use_time() = ToTimestamp(model.last_used);
  return message;
}

// One thing happens at a time: a read, a wait for memory, or the check of what has come.
class ModelUpload final : public grpc::ServerReadReactor<v1::UploadModelRequest> {
 public:
  ModelUpload(Core& core, absl::StatusOr<Caller> caller, v1::UploadModelResponse& response)
      : core_(core), response_(response) {
    absl::Status status = caller.status();
    if (status.ok()) {
      status = core_.streams.Open(
          ticket_, [this](const absl::Status& cause) { Finish(ToGrpcStatus(cause)); });
    }
    if (!status.ok()) {
      End(status);
      return;
    }
    owner_ = caller->user;
    Read(first_);
  }

  void OnReadDone(bool ok) override {
    if (ticket_.Moved(next_.chunk().data().size())) block_ == nullptr ? OnStart() : OnChunk(ok);
  }
  void OnDone() override { delete this; }

 private:
  void Read(v1::UploadModelRequest& message) {
    ticket_.Expect();
    StartRead(&message);
  }

  void OnStart() {
    if (const absl::Status parsed = ParsingError(first_.unknown_fields()); !parsed.ok()) {
      return End(parsed);
    }
    const absl::StatusOr<int64_t> bytes = ReadModelFiles(first_.start(), files_);
    if (!bytes.ok()) return End(bytes.status());
    core_.loop->Post([this, bytes = *bytes] {
      core_.models.AllocateOnHost({{bytes}}, [this](absl::StatusOr<std::vector<BlockRef>> blocks) {
        if (!blocks.ok()) return End(blocks.status());
        block_ = blocks->front();
        Continue();
      });
    });
  }

  void OnChunk(bool ok) {
    const ModelContent::File& file = files_[file_];
    const absl::Cord& data = next_.chunk().data();
    if (!ok || !next_.has_chunk() || std::ssize(data) > file.bytes - received_) {
      return End(InvalidArgument("INVALID_REQUEST",
                                 absl::StrCat("the chunks of file number ", file_ + 1,
                                              " do not add up to its ", file.bytes, " bytes")));
    }
    for (const std::string_view piece : data.Chunks()) {
      std::memcpy(block_->data() + file.offset + received_, piece.data(), piece.size());
      received_ += std::ssize(piece);
    }
    Continue();
  }

  void Continue() {
    for (; file_ < files_.size() && received_ == files_[file_].bytes; ++file_) received_ = 0;
    if (file_ < files_.size()) return Read(next_);
    core_.loop->Offload([this] {
      core_.models.ProbeRuntime();
      core_.loop->Post([this, content = ReadModel(std::move(files_), std::move(block_))] {
        if (!content.ok()) return End(content.status());
        const ModelRef model = core_.models.Add(owner_, first_.start().name(), *content);
        model->keep_loaded = model->keep_loaded || first_.start().keep_loaded();
        *response_.mutable_model() = DescribeModel(*model, core_.scheduler.machine());
        End(absl::OkStatus());
      });
    });
  }

  void End(const absl::Status& status) {
    const std::string& name = first_.start().name();
    Finish(ToGrpcStatus(WithContext(status, name.empty() ? "the model" : "model " + Quote(name))));
  }

  Core& core_;
  v1::UploadModelResponse& response_;
  OpenStreams::Ticket ticket_;
  std::string owner_;
  v1::UploadModelRequest first_;
  v1::UploadModelRequest next_;
  std::vector<ModelContent::File> files_;
  BlockRef block_;
  size_t file_ = 0;
  int64_t received_ = 0;
};

class ModelService final : public v1::ModelService::CallbackService {
 public:
  explicit ModelService(Core& core) : core_(core), machine_(core.scheduler.machine()) {}

  grpc::ServerReadReactor<v1::UploadModelRequest>* UploadModel(
      grpc::CallbackServerContext* context, v1::UploadModelResponse* response) override {
    return new ModelUpload(
        core_, IdentifyOwner(core_, *context, Identity::kForOneProcess, "upload models"),
        *response);
  }

  grpc::ServerUnaryReactor* GetModel(grpc::CallbackServerContext* context,
                                     const v1::GetModelRequest* request,
                                     v1::GetModelResponse* response) override {
    return AnswerOnLoop(
        core_, context, Role::kUser, [=, this](const Caller& caller) -> absl::Status {
          ASSIGN_OR_RETURN(const ModelRef model, core_.models.Find(caller.user, request->id()));
          *response->mutable_model() = DescribeModel(*model, machine_);
          return absl::OkStatus();
        });
  }

  grpc::ServerUnaryReactor* ListModels(grpc::CallbackServerContext* context,
                                       const v1::ListModelsRequest* request,
                                       v1::ListModelsResponse* response) override {
    return AnswerOnLoop(core_, context, Role::kUser, [=, this](const Caller& caller) {
      std::vector<v1::Model> list;
      for (const ModelRef& model : core_.models.List(caller.user)) {
        list.push_back(DescribeModel(*model, machine_));
      }
      return WritePage(*request, std::move(list), *response->mutable_models(), *response);
    });
  }

  grpc::ServerUnaryReactor* UpdateModel(grpc::CallbackServerContext* context,
                                        const v1::UpdateModelRequest* request,
                                        v1::UpdateModelResponse* response) override {
    return AnswerOnLoop(
        core_, context, Role::kUser, [=, this](const Caller& caller) -> absl::Status {
          ASSIGN_OR_RETURN(const ModelRef model, core_.models.Find(caller.user, request->id()));
          if (request->has_keep_loaded()) model->keep_loaded = request->keep_loaded();
          *response->mutable_model() = DescribeModel(*model, machine_);
          return absl::OkStatus();
        });
  }

  grpc::ServerUnaryReactor* UnloadModels(grpc::CallbackServerContext* context,
                                         const v1::UnloadModelsRequest* request,
                                         v1::UnloadModelsResponse* /*response*/) override {
    return AnswerOnLoop(core_, context, Role::kUser, [=, this](const Caller& caller) {
      RETURN_IF_ERROR(ParsingError(request->unknown_fields()));
      for (const std::string& id : request->ids()) core_.models.Unload(caller.user, id);
      return absl::OkStatus();
    });
  }

 private:
  Core& core_;
  const Machine& machine_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeModelService(Core& core) {
  return std::make_unique<ModelService>(core);
}

}  // namespace gpuyard::server
