#pragma once

#include <deque>

#include "server/serving/model_loader.h"
#include "server/serving/stored_version.h"
#include "server/store/disk_budget.h"

namespace gpuyard::server {

// Makes every change to the catalog, one at a time, and only once it is on the disk.
// Use it only from the executor's actions.
class NameStore {
 public:
  struct Setup {
    int64_t disk_bytes = 0;
    std::filesystem::path folder;
    StoredNames stored;
    std::string why_off;  // If this is set, publishing is refused.
  };

  // A name as it is to be. The versions that it has lost are removed.
  struct Edit {
    NamedModel model;
    std::optional<StoredVersion> added;  // Its files are written, and counted in the budget.
  };
  // It sees the catalog after all earlier changes. Without an edit, nothing changes.
  using Change = std::function<absl::StatusOr<std::optional<Edit>>()>;

  // Reads the stored versions' graphs, but not their models.
  NameStore(Store& store, ModelStore& models, Catalog& catalog, ModelLoader& loader, Setup setup);

  void Apply(Change change, Done done);

  absl::Status CheckOn() const;
  // Counts a version's files against the cap, before they are written.
  absl::Status Reserve(const StoredVersion& version);
  // Deletes the files of a version that is not in the catalog, and gives back its room.
  void Discard(const StoredVersion& version);
  // Null if there is none.
  const StoredVersion* FindRequest(const std::string& owner, const std::string& request_id) const;

  VersionFiles& files() { return files_; }
  Disk& disk() { return store_.files(); }
  const DiskBudget& budget() const { return budget_; }

 private:
  void Restore(StoredNames stored);
  void ApplyNext();
  std::vector<StoredVersion> RemovedBy(const NamedModel& model) const;
  void Install(Edit edit);

  Store& store_;
  Catalog& catalog_;
  ModelLoader& loader_;
  const std::string why_off_;
  VersionFiles files_;
  DiskBudget budget_;
  // By owner, name and number.
  std::map<std::tuple<std::string, std::string, int64_t>, StoredVersion> versions_;
  std::deque<std::pair<Change, Done>> changes_;  // The first is being written.
};

// What those that change the catalog work with.
struct CatalogParts {
  ModelStore& models;
  Catalog& catalog;
  ModelLoader& loader;
  NameStore& store;
};

}  // namespace gpuyard::server
