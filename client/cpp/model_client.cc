#include "client/cpp/model_client.h"

#include <algorithm>

#include "client/cpp/access.h"
#include "client/cpp/messages.h"
#include "client/cpp/model_state.h"
#include "client/cpp/model_upload.h"

namespace gpuyard::internal {
namespace {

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

absl::StatusOr<v1::Model> ModelClient::Load(const Call& call, const Model& model,
                                            std::optional<bool> keep_loaded) const {
  RETURN_IF_ERROR(RequireFiles(*Access::State(model)));
  v1::Model loaded;
  RETURN_IF_ERROR(nodes_.OnEach(call, [&](Connection& node, const Call& part) -> absl::Status {
    ASSIGN_OR_RETURN(loaded, UpdateOrUpload(node, model, keep_loaded, part));
    return absl::OkStatus();
  }));
  return loaded;
}

absl::StatusOr<std::vector<v1::Model>> ModelClient::List(const Call& call) const {
  std::vector<v1::Model> models;
  const auto read = [&](const Connection& node, const v1::ListModelsResponse& page) {
    for (const v1::Model& model : page.models()) {
      auto known = std::ranges::find(models, model.id(), &v1::Model::id);
      if (known == models.end()) {
        known = models.insert(known, model);
        known->clear_replicas();
      }
      for (const std::string& device : model.replicas()) known->add_replicas(node.FullName(device));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(nodes_.ReadPages<v1::ListModelsResponse>(call, v1::ListModelsRequest(), read));
  return models;
}

absl::Status ModelClient::Unload(const Call& call, std::string_view id) const {
  RETURN_IF_ERROR(RequireUtf8(id, "a model's id"));
  v1::UnloadModelsRequest request;
  request.add_ids(id);
  v1::UnloadModelsResponse response;
  return nodes_.OnEach(call, [&](Connection& node, const Call& part) {
    return node.Send(part, request, &response);
  });
}

}  // namespace gpuyard::internal
