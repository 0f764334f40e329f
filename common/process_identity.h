// Processes, as /proc shows them. A PID is reused, so a process is known by more than that.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>

namespace gpuyard {

// The four parts together never name another process.
struct ProcessIdentity {
  std::string boot_id;
  uint64_t pid_namespace = 0;  // The inode of the namespace in which `pid` counts.
  int32_t pid = 0;
  uint64_t start_time = 0;  // Clock ticks since boot.

  bool operator==(const ProcessIdentity&) const = default;
};

struct ProcessStatus {
  int32_t pid = 0;
  int32_t parent = 0;  // 0 if it is outside the namespace.
  uint64_t start_time = 0;
  double cpu_seconds = 0;    // Its own, and that of the children that it has waited for.
  std::string name;          // At most 15 bytes, which the process may choose.
  char state = 0;            // Such as 'R' (running), 'S' (asleep) or 'T' (stopped).
  bool only_forked = false;  // It has run no program of its own, as a subshell has not.
  bool exiting = false;      // True from before the kernel takes any of its memory or files.
};

// Empty and 0 if /proc does not say.
std::string BootId();
uint64_t OwnPidNamespace();

// Empty if the process is hidden or has ended, as a zombie has.
std::optional<ProcessStatus> ReadProcessStatus(int32_t pid);

// `pid` counts in the caller's namespace. Fails with NOT_FOUND where ReadProcessStatus is empty.
absl::StatusOr<ProcessIdentity> IdentifyProcess(int32_t pid);

// A file under /proc, such as "71/cmdline". Empty if it cannot be read.
std::string ReadProcFile(const std::string& name);

}  // namespace gpuyard
