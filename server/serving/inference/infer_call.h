#pragma once

#include "server/serving/inference/inference_service.h"

namespace gpuyard::server {

// Runs a request as a job of the model's graph. See InferenceService::Infer.
void StartInferCall(const InferenceService::Setup& setup, uint64_t id, Caller caller,
                    ServedRef model, InferRequest request, InferenceService::OnReply on_reply);

}  // namespace gpuyard::server
