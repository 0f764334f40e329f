// The parts of the gRPC service inference.GRPCInferenceService.
#pragma once

#include "inference.grpc.pb.h"
#include "server/api/grpc/services.h"
#include "server/serving/inference/inference_service.h"

namespace gpuyard::server {

using InferStreamReactor =
    grpc::ServerBidiReactor<inference::ModelInferRequest, inference::ModelStreamInferResponse>;
InferStreamReactor* StartInferStream(const Parts& parts, grpc::CallbackServerContext& context);

// As InferenceService::Infer, for a message of this call.
void InferMessage(const Parts& parts, const grpc::CallbackServerContext& context, uint64_t id,
                  const inference::ModelInferRequest& message, InferenceService::OnReply on_reply);

}  // namespace gpuyard::server
