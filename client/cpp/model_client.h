#pragma once

#include "client/cpp/nodes.h"
#include "gpuyard/model.h"

namespace gpuyard::internal {

// Looks after the models on all nodes.
class ModelClient {
 public:
  explicit ModelClient(Nodes& nodes) : nodes_(nodes) {}

  absl::StatusOr<v1::Model> Load(const Call& call, const Model& model,
                                 std::optional<bool> keep_loaded) const;
  // A model that several nodes have is listed once, with the replicas of all.
  absl::StatusOr<std::vector<v1::Model>> List(const Call& call) const;
  absl::Status Unload(const Call& call, std::string_view id) const;

 private:
  Nodes& nodes_;
};

}  // namespace gpuyard::internal
