// Sends a model's files to a server.
#pragma once

#include "client/cpp/connection.h"
#include "client/cpp/graph_state.h"
#include "client/cpp/model_state.h"

namespace gpuyard::internal {

// Refuses a named model, whose files only the server has.
absl::Status RequireFiles(const ModelState& model);

absl::StatusOr<v1::Model> UploadModel(Connection& connection, const ModelState& model,
                                      bool keep_loaded, const Call& call);

// Runs `send`, and again after uploading each of the graph's models that the server lacks.
absl::Status SendWithModels(Connection& connection, const GraphState& graph, const Call& call,
                            absl::FunctionRef<absl::Status()> send);

}  // namespace gpuyard::internal
