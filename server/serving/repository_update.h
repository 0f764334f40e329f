// Brings one model of the repository up to date with its folder.
#pragma once

#include "server/serving/name_store.h"

namespace gpuyard::server {

// What a version in the catalog was made from.
struct KnownVersion {
  std::string stamp;
  bool loaded = false;  // At least once.
};
using KnownVersions = std::map<int64_t, KnownVersion>;

struct FolderUpdate {
  std::filesystem::path folder;
  bool exists = true;
  bool load = true;  // Whether a version must load before it is served.
  KnownVersions known;
};

// What is being served stays until something that works can take its place. `on_done` runs in a
// later action. Use it only from the executor's actions.
void UpdateFromFolder(const CatalogParts& parts, FolderUpdate update,
                      std::function<void(KnownVersions, bool worth_retrying)> on_done);

}  // namespace gpuyard::server
