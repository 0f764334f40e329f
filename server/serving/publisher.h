#pragma once

#include "server/serving/name_store.h"
#include "server/serving/publish_request.h"

namespace gpuyard::server {

// What owners do with their names, and the rules for who may do it.
// Use it only from the executor's actions.
class Publisher {
 public:
  // Gives up a wait for a model to load. It does nothing once the change has been made.
  using Cancel = std::function<void()>;
  using OnPublished = std::function<void(absl::StatusOr<int64_t> version)>;

  // Whatever is absent is left as it is.
  struct Settings {
    std::optional<int64_t> current;
    std::optional<bool> shared;
    std::optional<bool> keep_loaded;
    std::optional<Clock::time_point> deadline;  // For loading.
  };

  struct Removal {
    std::string name;
    int64_t version = 0;  // 0 for all.
    std::string owner;    // Empty for whoever has the model that the name means to the caller.
    bool release_name = false;
  };

  explicit Publisher(const CatalogParts& parts)
      : models_(parts.models),
        catalog_(parts.catalog),
        loader_(parts.loader),
        store_(parts.store) {}

  // Loads the models that are to be kept loaded, in the background.
  void Start();

  Cancel Publish(PublishRequest request, OnPublished on_published);
  Cancel Update(const Caller& caller, const std::string& name, const Settings& settings, Done done);
  void Remove(const Caller& caller, Removal removal, Done done);

 private:
  void LoadInTurn(std::vector<ServedRef> versions);
  absl::StatusOr<NamedModel> Updated(const Caller& caller, const std::string& name,
                                     const Settings& settings) const;
  absl::StatusOr<NamedModel> Removed(const Caller& caller, const Removal& removal) const;

  ModelStore& models_;
  Catalog& catalog_;
  ModelLoader& loader_;
  NameStore& store_;
};

}  // namespace gpuyard::server
