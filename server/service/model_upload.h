#pragma once

#include "gpuyard/v1/models.pb.h"
#include "server/models/model_store.h"
#include "server/service/upload.h"

namespace gpuyard::server {

using OnModel = std::function<void(const absl::StatusOr<ModelRef>&)>;

// Waits for host memory, has `read` fill it with the files that `start` lists, checks them, and
// adds the model to the store. Any thread may call it. `on_model` runs as an action.
void ReceiveModel(ModelStore& models, std::string owner, const v1::ModelUpload& start,
                  UploadReader read, OnModel on_model);

}  // namespace gpuyard::server
