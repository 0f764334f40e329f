// The calls of a Pool that concern models.

#include <algorithm>

#include "client/cpp/access.h"
#include "client/cpp/messages.h"
#include "client/cpp/model_state.h"
#include "client/cpp/model_upload.h"
#include "client/cpp/nodes.h"
#include "client/cpp/timestamps.h"
#include "common/status_macros.h"
#include "gpuyard/pool.h"

namespace gpuyard {
namespace internal {
namespace {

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

absl::StatusOr<v1::Model> UpdateOrUpload(Connection& connection, const Model& model,
                                         std::optional<bool> keep_loaded, const Call& call) {
  v1::UpdateModelRequest request;
  request.set_id(model.id());
  if (keep_loaded.has_value()) request.set_keep_loaded(*keep_loaded);
  v1::UpdateModelResponse response;
  const absl::Status updated = connection.Send(call, request, &response);
  if (absl::IsNotFound(updated)) {
    return UploadModel(connection, *Access::State(model), keep_loaded.value_or(false), call);
  }
  RETURN_IF_ERROR(updated);
  return std::move(*response.mutable_model());
}

}  // namespace
}  // namespace internal

absl::StatusOr<ModelInfo> Pool::Load(const Model& model, const LoadOptions& options) const {
  absl::StatusOr<ModelInfo> loaded;
  const auto load = [&](internal::Connection& node, const internal::Call& call) -> absl::Status {
    ASSIGN_OR_RETURN(const v1::Model held,
                     internal::UpdateOrUpload(node, model, options.keep_loaded, call));
    loaded = internal::ToModelInfo(held);
    return absl::OkStatus();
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
