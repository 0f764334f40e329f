#pragma once

#include "server/monitor/monitor.h"

namespace gpuyard::server {

// Serves Prometheus metrics at /metrics. No label holds text that a user chose.
class MetricsServer {
 public:
  // `address` is host:port. The executor and the monitor must last as long as the server.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(Executor& executor,
                                                              const Monitor& monitor,
                                                              const std::string& address);
  virtual ~MetricsServer() = default;

  virtual int port() const = 0;
};

}  // namespace gpuyard::server
