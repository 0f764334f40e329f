#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace gpuyard::server {

struct CgroupLimits {
  std::optional<double> cpus;
  std::optional<int64_t> memory_bytes;
};

// The tightest limits of a cgroup and its ancestors, of either version. `root` is "/" outside
// tests.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root);

}  // namespace gpuyard::server
