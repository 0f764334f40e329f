#pragma once

#include <optional>
#include <span>

#include "server/api/listen_address.h"
#include "server/api/parts.h"

namespace gpuyard::server {

// Serves the API, with standard health checks and reflection.
class RpcServer {
 public:
  // `health` is an address for the health checks alone.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(
      const Parts& parts, std::span<const ListenAddress> addresses,
      const std::optional<ListenAddress>& health);
  virtual ~RpcServer() = default;

  // With the ports that were picked.
  virtual const std::vector<std::string>& addresses() const = 0;
  virtual const std::string& health_address() const = 0;
  // Call it from an action.
  virtual void UpdateHealth() = 0;
  // For when no action runs. It lasts until the next update.
  virtual void ReportStuck() = 0;
  // Returns once every call has ended.
  virtual void Stop() = 0;
};

// What Diagnose would answer, as one line of protobuf JSON. Call it from an action.
absl::StatusOr<std::string> FindingsJson(const Parts& parts);

}  // namespace gpuyard::server
