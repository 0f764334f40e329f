// Makes the graphs of a version of a named model. Any thread may do it.
#pragma once

#include "server/serving/served_model.h"

namespace gpuyard::server {

// Whether a job can give or return a tensor of that port's type.
bool CanServe(const OnnxPort& port);

NodeDefinition InputNodeFor(const OnnxPort& port);

// An Input node for each of `inputs`, and a Model node, last, whose outputs at `places` are
// returned. `model` and `run` are that node's attributes.
GraphDefinition OneCallOf(std::span<const OnnxPort> inputs, std::span<const int32_t> places,
                          std::string model, std::string run = "auto");

// The body that calls a whole ONNX model. It gives `version` the model's ports, without the outputs
// that no job can return.
absl::StatusOr<GraphDefinition> BodyOfModel(std::vector<OnnxPort> inputs,
                                            std::span<const OnnxPort> outputs, std::string run,
                                            ServedModel& version);

// Gives a version that has its id, name, ports and body, its `graph` and what follows from that.
absl::Status AddCallGraph(ServedModel& version);

// `models` has one for each of the body's model calls.
inline void AddRowProof(std::vector<std::shared_ptr<const ModelContent>> models,
                        ServedModel& version) {
  RowAnswer answer = AnalyzeTypicalCall(version.body, std::move(models));
  version.row_proof = answer.proof;
  version.row_reason = std::move(answer.reason);
}

// Whether an op takes its scale from a whole tensor, and so from all of a batch's rows.
bool IsDynamicallyQuantized(onnx_file::Model& model);

}  // namespace gpuyard::server
