#pragma once

#include "server/monitor/monitor.h"

namespace gpuyard::server {

// A cause of idle GPUs, or of ill health. docs/monitoring.md lists the codes.
struct Finding {
  enum Severity : uint8_t { kError, kWarning, kNote };
  static constexpr std::array kSeverityNames = {"error", "warning", "note"};

  std::string code;
  Severity severity = kWarning;
  std::string device;
  std::string message;
  std::string fix;
};

// The worst come first. Call it from an action.
std::vector<Finding> Diagnose(const Monitor& monitor, Clock::time_point now);

}  // namespace gpuyard::server
