#pragma once

#include "server/serving/repository_update.h"

namespace gpuyard::server {

// Serves the models of --model-repository, and follows changes to them. It polls, since the folder
// may be on a network's file system, and acts on a model's folder once two looks have found it the
// same. Use it only from the executor's actions.
class Repository {
 public:
  // With an empty `root` it does nothing.
  Repository(std::filesystem::path root, const CatalogParts& parts);

  // Calls `done` once the models that are there now can be called. They load in the background.
  void Start(Done done);

 private:
  struct Watched {
    std::string seen;     // Its stamp at the last look, or empty if its folder had gone.
    std::string applied;  // The stamp for which the catalog is up to date.
    bool settled = false;
    bool busy = false;
    std::optional<Clock::time_point> retry_time;
    KnownVersions known;
    std::vector<std::function<void()>> waiting;  // For the next update to end.
  };
  using Stamps = std::map<std::string, std::string>;

  void Scan(std::function<void(const absl::StatusOr<Stamps>&)> on_stamps);
  void Poll();
  void Refresh(const std::string& name, std::function<void()> then);
  void StartUpdates();
  void Update(const std::string& name, bool load);

  const std::filesystem::path root_;
  const CatalogParts parts_;
  std::map<std::string, Watched> watched_;
  int32_t updates_ = 0;
  bool unreadable_ = false;
};

}  // namespace gpuyard::server
