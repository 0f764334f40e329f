// Named models on the disk. A version is a row, a file "ID.graph" with its body and its ports, and
// a file "ID.N" for each of its ONNX models. The row is written last and deleted first, so a crash
// leaves at most some files without a row, which the next start removes.
#pragma once

#include "server/service/stored_models.h"
#include "server/serving/catalog.h"

namespace gpuyard::server {

inline constexpr size_t kVersionIdBytes = 12;

struct StoredVersion {
  std::string id;
  std::string owner;
  std::string name;
  int64_t version = 0;
  WallTime publish_time;
  std::string request_id;
  std::string fingerprint;
  std::vector<std::string> models;  // Their ids, in the order of the version's readers.
  int64_t disk_bytes = 0;
  RowProof row_proof = RowProof::kUnproven;
  std::string row_reason;
};

struct StoredNames {
  std::vector<NamedModel> names;  // Without their versions.
  std::vector<StoredVersion> versions;
};

absl::StatusOr<StoredNames> LoadNames(Database& database);
Statement SaveName(const NamedModel& model);
Statement ForgetName(const NamedModel& model);
Statement SaveVersion(const StoredVersion& version);
Statement ForgetVersion(const std::string& id);

// Every call but ReadersOf blocks.
class VersionFiles {
 public:
  VersionFiles(std::filesystem::path folder, ModelStore& models, Disk& disk)
      : folder_(std::move(folder)), models_(models), restorer_(models, disk) {}

  absl::Status WriteModels(const std::string& id,
                           std::span<const std::shared_ptr<const ModelContent>> contents) const;
  absl::Status WriteGraph(const ServedModel& version) const;
  // It has no `sharing` yet.
  absl::StatusOr<std::shared_ptr<ServedModel>> Read(const StoredVersion& stored);
  std::vector<ModelReader> ReadersOf(const StoredVersion& stored);

  void Remove(const StoredVersion& stored) const;
  void RemoveAllBut(std::span<const StoredVersion> versions) const;

  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path ModelPath(const std::string& id, size_t place) const;
  std::filesystem::path GraphPath(const std::string& id) const;

  const std::filesystem::path folder_;
  ModelStore& models_;
  ModelRestorer restorer_;
};

}  // namespace gpuyard::server
