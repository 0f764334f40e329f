// Reads a model repository in Triton's layout: NAME/config.pbtxt and NAME/VERSION/model.onnx. Every
// call blocks. Files are read and never mapped, since they may be cut short at any moment.
#pragma once

#include "server/serving/served_model.h"
#include "server/serving/triton_config.h"
#include "server/store/store.h"

namespace gpuyard::server {

// A digest of the names, sizes and times of all that is under a path. It is empty if nothing is
// there.
std::string StampOf(const std::filesystem::path& path);

// The stamp of each model's folder, by name. Hidden folders are left out.
absl::StatusOr<std::map<std::string, std::string>> StampModels(const std::filesystem::path& root);

struct ModelFolder {
  TritonConfig config;
  // The versions that the policy allows, each with a stamp of its files and of the config.
  std::map<int64_t, std::string> versions;
};

absl::StatusOr<ModelFolder> ReadModelFolder(const std::filesystem::path& folder);

// It has no `sharing` yet. Its reader fails if the files have changed since this call.
absl::StatusOr<std::shared_ptr<ServedModel>> ReadRepositoryVersion(
    const std::filesystem::path& folder, int64_t number, const TritonConfig& config,
    ModelStore& models, Disk& disk);

}  // namespace gpuyard::server
