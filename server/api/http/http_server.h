#pragma once

#include <span>

#include "server/api/listen_address.h"
#include "server/api/parts.h"

namespace gpuyard::server {

struct HttpAddress {
  ListenAddress address;
  bool serves_inference = false;
  bool open_metrics = false;  // Whether /metrics needs no role.
};

// Serves /metrics and the inference protocol. Each connection has a thread.
class HttpServer {
 public:
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Parts& parts,
                                                           std::span<const HttpAddress> addresses);
  virtual ~HttpServer() = default;

  // Such as "http://127.0.0.1:7462", with the ports that were picked.
  virtual const std::vector<std::string>& urls() const = 0;
  // Gives the replies that are on their way a moment, and then ends all connections. The server
  // must outlive any that are stuck.
  virtual void Stop() = 0;
};

}  // namespace gpuyard::server
