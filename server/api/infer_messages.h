// Converts the inference protocol's protobuf messages for a call of a model.
#pragma once

#include "inference.pb.h"
#include "server/serving/inference/request.h"

namespace gpuyard::server {

// The result points into `message`.
absl::StatusOr<InferRequest> ReadInferRequest(const inference::ModelInferRequest& message);

// Outputs are always raw, since Triton's clients read no other form.
void WriteInferReply(const InferReply& reply, inference::ModelInferResponse& message);

}  // namespace gpuyard::server
