// What the leases need of the operating system, so that tests can replace it.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/leases/lease.h"

namespace gpuyard::server {

// A process of the server's own boot and PID namespace. Older ones compare less.
struct ProcessKey {
  uint64_t start_time = 0;
  int32_t pid = 0;

  auto operator<=>(const ProcessKey&) const = default;
};

struct SeenProcess {
  ProcessKey key;
  int32_t parent = 0;
  double cpu_seconds = 0;
  std::string name;
  // GPUYARD_LEASE_ID and CUDA_VISIBLE_DEVICES. Only root can read those of another user's process.
  std::string lease_id;
  std::string visible_devices;
  int64_t uid = -1;  // It is read only for a process that has one of those.
};

// The live processes at one time.
class ProcessTable {
 public:
  ProcessTable() = default;
  explicit ProcessTable(std::vector<SeenProcess> processes);

  const SeenProcess* Find(int32_t pid) const;
  bool Has(ProcessKey key) const;
  // The process, its parent, and so on. Empty if it is not here.
  std::vector<ProcessKey> Ancestry(int32_t pid) const;
  std::vector<ProcessKey> Children(ProcessKey parent) const;
  // Those with a lease_id or visible_devices.
  const std::vector<int32_t>& marked() const { return marked_; }
  ProcessKey newest() const { return newest_; }

 private:
  std::map<int32_t, SeenProcess> by_pid_;
  std::multimap<int32_t, ProcessKey> by_parent_;
  std::vector<int32_t> marked_;
  ProcessKey newest_;
};

class Processes {
 public:
  enum class Sight : uint8_t { kAlive, kGone, kHidden };

  struct ScanScope {
    // For the others, a parent and CPU time that were read earlier will do.
    std::set<int32_t> watched;
    // The environments of those that started earlier are of no interest.
    uint64_t marks_from = 0;
  };

  virtual ~Processes() = default;

  // The server's own process.
  virtual ProcessIdentity Self() const = 0;
  virtual WallTime WallNow() const = 0;
  virtual Sight Look(ProcessKey key) const = 0;
  // The real user id, or -1 if it is unknown.
  virtual int64_t UidOf(int32_t pid) const = 0;
  // Slow. Calls never overlap.
  virtual ProcessTable Scan(const ScanScope& scope) = 0;
};

}  // namespace gpuyard::server
