// The gRPC services. Only the files that include this one pay for compiling gRPC's headers.
#pragma once

#include <memory>

#include "gpuyard/v1/services.grpc.pb.h"
#include "proto/grpc_status.h"
#include "server/rpc/core.h"

namespace gpuyard::server {

std::unique_ptr<grpc::Service> MakeDeviceService(Core& core);
std::unique_ptr<grpc::Service> MakeJobService(Core& core);
std::unique_ptr<grpc::Service> MakeTensorService(Core& core);

grpc::ServerBidiReactor<v1::RunStreamRequest, v1::RunStreamResponse>* StartRunStream(
    Core& core, grpc::CallbackServerContext& context);

inline absl::StatusOr<Caller> IdentifyCaller(Core& core,
                                             const grpc::CallbackServerContext& context) {
  const auto header = context.client_metadata().find("authorization");
  if (header == context.client_metadata().end()) return core.Identify({});
  return core.Identify({header->second.data(), header->second.size()});
}

}  // namespace gpuyard::server
