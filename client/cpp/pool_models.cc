#include "client/cpp/pool_models.h"

#include <absl/strings/cord.h>

#include "client/cpp/access.h"
#include "client/cpp/messages.h"
#include "client/cpp/model_state.h"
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
  const internal::Call call(options.timeout, options.stop);
  absl::StatusOr<ModelInfo> held =
      internal::UpdateModel(*connection_, model.id(), options.keep_loaded, call);
  if (!absl::IsNotFound(held.status())) return held;
  return internal::UploadModel(*connection_, *internal::Access::State(model), options.keep_loaded,
                               call);
}

absl::StatusOr<std::vector<ModelInfo>> Pool::Models(const CallOptions& options) const {
  const internal::Call call(options);
  v1::ListModelsRequest request;
  std::vector<ModelInfo> models;
  do {
    v1::ListModelsResponse page;
    RETURN_IF_ERROR(connection_->Send(call, request, &page));
    for (const v1::Model& model : page.models()) models.push_back(internal::ToModelInfo(model));
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return models;
}

absl::Status Pool::Unload(std::string_view id, const CallOptions& options) const {
  RETURN_IF_ERROR(internal::RequireUtf8(id, "a model's id"));
  v1::UnloadModelsRequest request;
  request.add_ids(id);
  v1::UnloadModelsResponse response;
  return connection_->Send(internal::Call(options), request, &response);
}

}  // namespace gpuyard
