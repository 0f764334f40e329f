// Checks an inference request against its model.
#pragma once

#include "proto/onnx_file.h"
#include "server/serving/inference/tensors.h"
#include "server/serving/served_model.h"

namespace gpuyard::server {

struct MatchedRequest {
  std::vector<JobTensor> inputs;  // In the model's order. They point into the request.
  std::vector<int32_t> outputs;   // Among the model's, in the order of the reply.
  int32_t priority = 0;           // As for any job.
  std::optional<Clock::duration> timeout;
};

absl::StatusOr<MatchedRequest> MatchRequest(const ServedModel& model, InferRequest& request);

// Empty for a type that the protocol lacks.
std::optional<Datatype> DatatypeOf(const OnnxPort& port);

absl::Status UnsupportedExtension(std::string_view what, std::string_view advice);

}  // namespace gpuyard::server
