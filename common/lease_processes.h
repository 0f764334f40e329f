// What the server and a lease's watcher both need in order to tell whose lease a process keeps.
#pragma once

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "common/process_identity.h"

namespace gpuyard {

// The name of a `gpuyard lease watch` process. The kernel keeps 15 bytes of a name.
inline constexpr const char* kWatcherName = "gpuyard-watch";

// The name of a `gpuyard queue runner`. What it starts has leases of its own.
inline constexpr const char* kRunnerName = "gpuyard-runner";

// True for a server that starts commands on behalf of other processes.
inline bool IsJobLauncher(std::string_view name) {
  return name == "tmux: server" || name == "screen" || name == "atd";
}

// True for a long-lived program that may inherit a lease's variables, but never works under the
// lease. It keeps no lease alive, although the commands that it starts may.
inline bool IsBackgroundService(std::string_view name) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"tmux: client", "ssh-agent", "gpg-agent", "dirmngr", "keyboxd", "dbus-daemon", "dbus-launch",
       "sccache", "gpuyard-worker", "gpuyard-onnx-wo", kWatcherName, kRunnerName});
  return IsJobLauncher(name) || std::ranges::count(kNames, name) > 0;
}

// The real user id, which a setuid program does not change. It is -1 if /proc does not say.
inline int64_t RealUidOf(int32_t pid) {
  constexpr std::string_view kField = "\nUid:\t";
  const std::string status = ReadProcFile(absl::StrCat(pid, "/status"));
  const size_t field = status.find(kField);
  if (field == std::string::npos) return -1;
  const std::string_view ids = std::string_view(status).substr(field + kField.size());
  int64_t uid = 0;
  return absl::SimpleAtoi(ids.substr(0, ids.find('\t')), &uid) ? uid : -1;
}

}  // namespace gpuyard
