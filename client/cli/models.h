#pragma once

#include "client/cli/json.h"
#include "client/cli/session.h"

namespace gpuyard::cli {

// What `gpuyard models --json` prints: the user's uploads as "models", and "named_models".
absl::StatusOr<Json> ModelsJson(const Session& session, bool all_users = false);

// Adds publish, show, rollback, set and remove.
void AddNamedModelCommands(Command models);
void PrintNamedModels(const std::vector<v1::NamedModel>& models);

}  // namespace gpuyard::cli
