#pragma once

#include "server/rpc/services.h"

namespace gpuyard::server {

grpc::ServerWriteReactor<v1::GetJobResultResponse>* StartResultStream(
    Core& core, grpc::CallbackServerContext& context, const v1::GetJobResultRequest& request);

}  // namespace gpuyard::server
