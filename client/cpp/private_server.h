#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <memory>
#include <string>
#include <thread>

#include "common/unique_fd.h"
#include "gpuyard/pool.h"

namespace gpuyard::internal {

// A `gpuyard-server --private` process. It ends with this object, or with this process.
class PrivateServer {
 public:
  static absl::StatusOr<std::unique_ptr<PrivateServer>> Start(const LocalOptions& options);

  PrivateServer(pid_t pid, UniqueFd input, UniqueFd output)
      : pid_(pid), input_(std::move(input)), output_(std::move(output)) {}
  ~PrivateServer();

  const std::string& address() const { return address_; }

 private:
  absl::Status AwaitAddress();

  pid_t pid_;
  UniqueFd input_;   // The server exits when this closes.
  UniqueFd output_;  // Both its standard output and its standard error.
  std::string address_;
  std::jthread log_copier_;
};

}  // namespace gpuyard::internal
