// What jobs need of named models. server/serving implements it.
#pragma once

#include <absl/functional/any_invocable.h>

#include "server/graph/graph.h"
#include "server/models/model.h"
#include "server/placement/machine.h"

namespace gpuyard::server {

struct ServedModel;

// Whether a Model node calls a model by its name, and not an upload by its id.
inline bool CallsByName(const Node& call) {
  return std::get<std::string>(call.attributes.find("model")->second.value).starts_with('@');
}

class ModelNames {
 public:
  struct BindRequest {
    std::string user;
    std::shared_ptr<const Graph> graph;
    bool has_default_device = false;
    std::shared_ptr<const ServedModel> served;  // As in JobRequest.
  };

  struct Bound {
    // It has the same feeds and outputs, and calls no model by name.
    std::shared_ptr<const Graph> graph;
    // For each of its model calls. Null for one of the user's own uploads.
    std::vector<ModelRef> models;
    std::vector<std::shared_ptr<const ServedModel>> versions;  // To hold while the job lasts.
    const Machine* machine = nullptr;  // As it is now, since the models may have been slow to come.
  };
  using OnBound = absl::AnyInvocable<void(absl::StatusOr<Bound>)>;

  virtual ~ModelNames() = default;

  // Replaces each call by name with what it stands for now. `on_bound` may run before this returns.
  virtual void Bind(BindRequest request, OnBound on_bound) = 0;
};

}  // namespace gpuyard::server
