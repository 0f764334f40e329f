#pragma once

#include "server/monitor/monitor.h"

namespace gpuyard::server {

// The server's Prometheus metrics. No label holds text that a user chose.
class Metrics {
 public:
  // Counts events from now on. The executor and the monitor must last as long as the result.
  static std::shared_ptr<Metrics> Start(Executor& executor, const Monitor& monitor);
  virtual ~Metrics() = default;

  // In Prometheus's text format. Never call it from an action.
  virtual std::string Scrape() = 0;
};

}  // namespace gpuyard::server
