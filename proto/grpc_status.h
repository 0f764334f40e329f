// Carries an error's reason and fields across gRPC, as a google.rpc.ErrorInfo.
#pragma once

#include <absl/status/status.h>
#include <grpcpp/support/status.h>

namespace gpuyard {

grpc::Status ToGrpcStatus(const absl::Status& status);
absl::Status FromGrpcStatus(const grpc::Status& status);

}  // namespace gpuyard
