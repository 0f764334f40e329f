// The copies of models that detached jobs and named models keep on the disk.
#pragma once

#include "server/service/model_upload.h"
#include "server/store/store.h"

namespace gpuyard::server {

// Links to `known`, if that is such a file, and otherwise writes it. It blocks.
absl::Status StoreModel(const ModelContent& content, const std::filesystem::path& known,
                        const std::filesystem::path& path);

// Reads them back into the model store. Use it only from the executor's actions.
class ModelRestorer {
 public:
  ModelRestorer(ModelStore& models, Disk& disk) : models_(models), disk_(disk) {}

  // It has nothing to do if the store has that user's model.
  void Restore(const std::string& owner, const std::string& id, std::filesystem::path path,
               Done on_done);

 private:
  using Key = std::pair<std::string, std::string>;  // An owner and an id.

  void End(const Key& key, const absl::Status& status);

  ModelStore& models_;
  Disk& disk_;
  // After a restart, many jobs want the same model at once.
  std::map<Key, std::vector<Done>> waiting_;
};

}  // namespace gpuyard::server
