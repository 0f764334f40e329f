#pragma once

#include <unistd.h>

#include "common/lease_processes.h"
#include "server/leases/processes.h"

namespace gpuyard::server {

// From /proc. It reads only what is new or watched, since a machine may have thousands of
// processes.
class SystemProcesses final : public Processes {
 public:
  ProcessIdentity Self() const override { return self_; }
  WallTime WallNow() const override { return std::chrono::system_clock::now(); }
  Sight Look(ProcessKey key) const override;
  int64_t UidOf(int32_t pid) const override { return RealUidOf(pid); }
  ProcessTable Scan(const ScanScope& scope) override;

 private:
  struct Entry {
    ino_t inode = 0;
    std::optional<SeenProcess> process;  // Empty for a zombie.
    bool settled = false;                // It need not be read again unless it is watched.
    bool marks_read = false;
  };

  static void Update(Entry& entry);
  // False if a process ended while it was being read, and so may have left an unlisted child.
  bool ListAgain();

  const ProcessIdentity self_{BootId(), OwnPidNamespace(), getpid()};
  std::map<int32_t, Entry> entries_;
};

}  // namespace gpuyard::server
