// What a Model holds.
#pragma once

#include "gpuyard/model.h"
#include "gpuyard/v1/models.pb.h"

namespace gpuyard::internal {

struct ModelState {
  std::string id;
  ModelRun run = ModelRun::kAuto;
  v1::ModelUpload upload;
  std::vector<std::filesystem::path> paths;  // For each of the upload's files.
  std::vector<ModelPort> inputs;
  std::vector<ModelPort> defaulted;  // The inputs that are also initializers.
  std::vector<ModelPort> outputs;
};

}  // namespace gpuyard::internal
