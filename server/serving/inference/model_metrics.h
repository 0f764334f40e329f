#pragma once

#include "server/serving/model_loader.h"

namespace gpuyard::server {

// The Prometheus metrics of shared models. The only label is a model's name, for a limited number
// of models, so that new versions add no series.
class ModelMetrics {
 public:
  struct Figures {
    std::string name;
    int64_t version = 0;
    int64_t replicas = 0;
    ModelStats stats;  // Of all its versions, with those that have been removed.
  };

  // Call it from the loop's actions.
  std::vector<Figures> Read(const Catalog& catalog, const ModelLoader& loader);
  static std::string Text(const std::vector<Figures>& models);

 private:
  struct History {
    ModelStats of_removed;
    std::set<std::shared_ptr<ModelStats>> last_read;
  };

  std::map<std::string, History> histories_;  // By name.
};

}  // namespace gpuyard::server
