// The server's log, on standard error. Thread-safe.
#pragma once

#include <string_view>

namespace gpuyard::server {

void LogInfo(std::string_view message);
void LogWarning(std::string_view message);

// Call it before any thread starts.
void LogOnlyWarnings();

}  // namespace gpuyard::server
