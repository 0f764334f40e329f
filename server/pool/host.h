// The cores and memory that this process may use, within its affinity and its cgroup's limits.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/base/cgroup.h"

namespace gpuyard::server {

struct CoreSet {
  // The logical CPUs of each physical core.
  std::vector<std::vector<int>> cores;
  // One for each core, or fewer under a CPU quota.
  int threads = 0;
};

struct Host {
  std::string processor;
  CoreSet cores;
  int64_t memory_bytes = 0;
  bool memory_is_limited = false;  // By a cgroup.
};

Host InspectHost();

// One of `parts` equal shares. They overlap only if there are fewer cores than parts.
CoreSet ShareOf(const CoreSet& all, int part, int parts);

}  // namespace gpuyard::server
