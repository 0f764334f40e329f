#pragma once

#include <cstdlib>
#include <filesystem>

namespace gpuyard {

// Where a server keeps its state unless it is told otherwise. Empty if the user has no home.
inline std::filesystem::path DefaultStateFolder() {
  const auto folder = [](const char* variable) {
    const char* value = std::getenv(variable);
    return std::filesystem::path(value == nullptr ? "" : value);
  };
  if (!folder("XDG_STATE_HOME").empty()) return folder("XDG_STATE_HOME") / "gpuyard";
  return folder("HOME").empty() ? "" : folder("HOME") / ".local/state/gpuyard";
}

}  // namespace gpuyard
