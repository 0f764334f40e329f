#pragma once

#include "client/cpp/nodes.h"
#include "gpuyard/named_model.h"

namespace gpuyard::internal {

// "NAME" or "NAME:VERSION".
struct ModelName {
  static absl::StatusOr<ModelName> Parse(std::string_view text);

  std::string name;
  int64_t version = 0;  // 0 if the text has none.
};

// Looks after named models. In a cluster, each change is made on every node that answers.
class NamedModelClient {
 public:
  explicit NamedModelClient(Nodes& nodes) : nodes_(nodes) {}

  // The result's current version is the one that was made.
  absl::StatusOr<v1::NamedModel> Publish(const Call& call, const Model& model,
                                         std::string_view name,
                                         const PublishOptions& options) const;
  // For a graph file.
  absl::StatusOr<v1::NamedModel> Publish(const Call& call, const Graph& graph,
                                         std::string_view name,
                                         const PublishOptions& options) const;

  // These take a name with or without a version.
  absl::StatusOr<Model> Get(const Call& call, std::string_view name) const;
  absl::StatusOr<v1::NamedModel> Rollback(const Call& call, std::string_view name) const;
  // `request` may have the fields for admins.
  absl::Status Remove(const Call& call, std::string_view name,
                      v1::RemoveNamedModelRequest request = {}) const;

  absl::StatusOr<v1::NamedModel> Update(const Call& call, std::string_view name,
                                        const UpdateModelOptions& options) const;
  // A model that several nodes have is listed once, with the replicas and the calls of all.
  absl::StatusOr<std::vector<v1::NamedModel>> List(const Call& call, bool all_users) const;

 private:
  absl::StatusOr<v1::NamedModel> Publish(const Call& call, v1::PublishModelRequest request,
                                         const GraphState& graph, std::string_view name,
                                         const PublishOptions& options) const;
  absl::StatusOr<v1::GetNamedModelResponse> Ask(const Call& call, const ModelName& name) const;
  absl::StatusOr<v1::NamedModel> Update(const Call& call,
                                        const v1::UpdateNamedModelRequest& request) const;

  Nodes& nodes_;
};

NamedModelInfo ToNamedModelInfo(const v1::NamedModel& message);

// Null if the model has no such version.
const v1::ModelVersion* FindVersion(const v1::NamedModel& model, int64_t version);

}  // namespace gpuyard::internal
