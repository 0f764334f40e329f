// The copies of models that detached jobs keep on the disk.
#pragma once

#include "server/rpc/core.h"

namespace gpuyard::server {

// Links to `known`, if that is such a file, and otherwise writes it. It blocks.
absl::Status StoreModel(const ModelContent& content, const std::filesystem::path& known,
                        const std::filesystem::path& path);

// Gives the model store a user's model, unless it has it. Call it from an action.
void RestoreModel(Core& core, const std::string& owner, const std::string& id,
                  std::filesystem::path path, std::function<void(const absl::Status&)> on_done);

}  // namespace gpuyard::server
