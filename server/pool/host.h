// The cores and memory that this process may use, within its affinity and its cgroup's limits.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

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

struct CgroupLimits {
  std::optional<double> cpus;
  std::optional<int64_t> memory_bytes;
};

// The tightest limits of a cgroup and its ancestors, of either version. `root` is "/" outside
// tests.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root);

}  // namespace gpuyard::server
