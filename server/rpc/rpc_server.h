#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/rpc/core.h"
#include "server/rpc/listen_address.h"

namespace gpuyard::server {

// Serves the API, with standard health checks and reflection.
class RpcServer {
 public:
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(Core& core,
                                                          std::span<const ListenAddress> addresses);
  virtual ~RpcServer() = default;

  // With the ports that were picked.
  virtual const std::vector<std::string>& addresses() const = 0;

  // Fails the jobs, and returns once every call has ended.
  virtual void Stop() = 0;
};

// What Diagnose would answer, as one line of protobuf JSON. Call it from an action.
absl::StatusOr<std::string> FindingsJson(const Core& core);

}  // namespace gpuyard::server
