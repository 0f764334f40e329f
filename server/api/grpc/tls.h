#pragma once

#include <absl/status/statusor.h>
#include <grpcpp/security/server_credentials.h>

#include <filesystem>

namespace gpuyard::server {

// Checks an access folder's certificate and key, and from then on follows their changes.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> LoadTls(
    const std::filesystem::path& folder);

}  // namespace gpuyard::server
