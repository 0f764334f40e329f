#pragma once

#include <absl/status/statusor.h>
#include <openssl/types.h>

#include <array>
#include <filesystem>
#include <memory>

namespace gpuyard::server {

// OpenSSL's settings for an access folder, with the same rules as gRPC has: a client certificate is
// optional, but one that is sent must be valid. Use it from one thread.
class TlsContext {
 public:
  explicit TlsContext(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Reads the files if they have changed. After a failure, the earlier ones stay in use.
  absl::Status Reload();
  const std::shared_ptr<SSL_CTX>& current() const { return current_; }

 private:
  const std::filesystem::path folder_;
  std::array<std::filesystem::file_time_type, 3> change_times_;
  std::shared_ptr<SSL_CTX> current_;
};

}  // namespace gpuyard::server
