#include "server/base/log.h"

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>

#include <cstdio>

namespace gpuyard::server {
namespace {

bool only_warnings = false;

void Log(std::string_view level, std::string_view message) {
  const std::string time =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
  std::fputs(absl::StrFormat("%s %s %s\n", time, level, message).c_str(), stderr);
}

}  // namespace

void LogInfo(std::string_view message) {
  if (!only_warnings) Log("info", message);
}

void LogWarning(std::string_view message) { Log("warning", message); }

void LogOnlyWarnings() { only_warnings = true; }

}  // namespace gpuyard::server
