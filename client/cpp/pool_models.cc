#include "client/cpp/pool_models.h"

#include <absl/strings/cord.h>

#include "client/cpp/access.h"
#include "client/cpp/messages.h"
#include "client/cpp/model_state.h"
#include "client/cpp/nodes.h"
#include "client/cpp/timestamps.h"
#include "common/input_file.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace internal {
namespace {

constexpr int64_t kModelChunkBytes = int64_t{1} << 20;
// A model may be evicted again before its job arrives.
constexpr size_t kUploadsPerModel = 3;

std::vector<ModelPort> ReadPorts(const google::protobuf::RepeatedPtrField<v1::ModelPort>& ports) {
  std::vector<ModelPort> read;
  for (const v1::ModelPort& port : ports) {
    read.push_back({port.name(), port.dtype()});
    if (!port.any_shape()) read.back().shape = Shape(port.shape().begin(), port.shape().end());
  }
  return read;
}

ModelInfo ToModelInfo(const v1::Model& message) {
  return {message.id(),
          message.name(),
          message.owner(),
          message.size_bytes(),
          ReadPorts(message.inputs()),
          ReadPorts(message.outputs()),
          {message.unsupported_ops().begin(), message.unsupported_ops().end()},
          {message.replicas().begin(), message.replicas().end()},
          message.keep_loaded(),
          ToTime(message.last_use_time())};
}

// Gives the parts of one try at an upload.
class ModelSender {
 public:
  ModelSender(const ModelState& model, bool keep_loaded) : model_(model), keep_(keep_loaded) {}

  absl::StatusOr<bool> Next(v1::UploadModelRequest* part) {
    if (!std::exchange(started_, true)) {
      *part->mutable_start() = model_.upload;
      part->mutable_start()->set_keep_loaded(keep_);
      return true;
    }
    for (; left_ == 0; ++opened_) {
      if (opened_ == model_.upload.files_size()) return false;
      absl::StatusOr<InputFile> file = InputFile::Open(model_.paths[opened_]);
      if (!file.ok()) return WithContext(file.status(), model_.paths[opened_].string());
      file_ = *std::move(file);
      left_ = model_.upload.files(opened_).size_bytes();
    }
    // A file that has changed fails its digest on the server.
    std::string chunk(std::min(left_, kModelChunkBytes), '\0');
    RETURN_IF_ERROR(file_.Read(std::as_writable_bytes(std::span(chunk))).status());
    left_ -= std::ssize(chunk);
    part->mutable_chunk()->set_data(absl::Cord(std::move(chunk)));
    return true;
  }

 private:
  const ModelState& model_;
  const bool keep_;
  bool started_ = false;
  int opened_ = 0;
  InputFile file_;
  int64_t left_ = 0;
};

absl::StatusOr<ModelInfo> UploadModel(Connection& connection, const ModelState& model,
                                      bool keep_loaded, const Call& call) {
  v1::UploadModelResponse response;
  RETURN_IF_ERROR(connection.Retry(call, [&](const Attempt& attempt) {
    ModelSender sender(model, keep_loaded);
    return connection.channel().UploadModel(
        attempt, [&](v1::UploadModelRequest* part) { return sender.Next(part); }, &response);
  }));
  return ToModelInfo(response.model());
}

absl::StatusOr<ModelInfo> UpdateModel(Connection& connection, std::string_view id, bool keep_loaded,
                                      const Call& call) {
  RETURN_IF_ERROR(RequireUtf8(id, "a model's id"));
  v1::UpdateModelRequest request;
  request.set_id(id);
  request.set_keep_loaded(keep_loaded);
  v1::UpdateModelResponse response;
  RETURN_IF_ERROR(connection.Send(call, request, &response));
  return ToModelInfo(response.model());
}

}  // namespace

absl::Status SendWithModels(Connection& connection, const GraphState& graph, const Call& call,
                            absl::FunctionRef<absl::Status()> send) {
  for (size_t uploads = 0;; ++uploads) {
    absl::Status status = send();
    if (!absl::IsNotFound(status) || uploads == kUploadsPerModel * graph.models.size())
      return status;
    const auto missing = graph.models.find(ErrorField(status, "model"));
    if (missing == graph.models.end()) return status;
    RETURN_IF_ERROR(UploadModel(connection, *missing->second, false, call).status());
  }
}

}  // namespace internal

absl::StatusOr<ModelInfo> Pool::Load(const Model& model, const LoadOptions& options) const {
  absl::StatusOr<ModelInfo> loaded;
  const auto load = [&](internal::Connection& node, const internal::Call& call) -> absl::Status {
    absl::StatusOr<ModelInfo> held =
        internal::UpdateModel(node, model.id(), options.keep_loaded, call);
    if (absl::IsNotFound(held.status())) {
      held =
          internal::UploadModel(node, *internal::Access::State(model), options.keep_loaded, call);
    }
    if (held.ok()) loaded = held;
    return held.status();
  };
  RETURN_IF_ERROR(nodes_->OnEach(internal::Call(options.timeout, options.stop), load));
  return loaded;
}

absl::StatusOr<std::vector<ModelInfo>> Pool::Models(const CallOptions& options) const {
  std::vector<ModelInfo> models;
  RETURN_IF_ERROR(nodes_->ReadPages<v1::ListModelsResponse>(
      internal::Call(options), v1::ListModelsRequest(),
      [&](const internal::Connection& node, const v1::ListModelsResponse& page) {
        for (const v1::Model& model : page.models()) {
          auto known = std::ranges::find(models, model.id(), &ModelInfo::id);
          if (known == models.end()) {
            known = models.insert(known, internal::ToModelInfo(model));
            known->replicas.clear();
          }
          for (const std::string& device : model.replicas()) {
            known->replicas.push_back(node.FullName(device));
          }
        }
        return absl::OkStatus();
      }));
  return models;
}

absl::Status Pool::Unload(std::string_view id, const CallOptions& options) const {
  RETURN_IF_ERROR(internal::RequireUtf8(id, "a model's id"));
  v1::UnloadModelsRequest request;
  request.add_ids(id);
  v1::UnloadModelsResponse response;
  return nodes_->OnEach(internal::Call(options),
                        [&](internal::Connection& node, const internal::Call& call) {
                          return node.Send(call, request, &response);
                        });
}

}  // namespace gpuyard
