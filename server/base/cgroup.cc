#include "server/base/cgroup.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

namespace gpuyard::server {
namespace {

std::string FirstLine(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

// "max", -1 and a missing file all mean no limit.
std::optional<int64_t> Limit(std::string_view text) {
  int64_t value = 0;
  if (absl::SimpleAtoi(text, &value) && value > 0) return value;
  return std::nullopt;
}

template <typename T>
void Tighten(std::optional<T>& limit, T value) {
  limit = std::min(limit.value_or(value), value);
}

void ReadLimitsIn(const std::filesystem::path& folder, CgroupLimits& limits) {
  std::pair<std::string, std::string> cpu = absl::StrSplit(FirstLine(folder / "cpu.max"), ' ');
  if (cpu.first.empty()) {
    cpu = {FirstLine(folder / "cpu.cfs_quota_us"), FirstLine(folder / "cpu.cfs_period_us")};
  }
  if (const auto quota = Limit(cpu.first), period = Limit(cpu.second); quota && period) {
    Tighten(limits.cpus, static_cast<double>(*quota) / static_cast<double>(*period));
  }
  // Past memory.high the kernel stalls the whole group, so that is a limit too.
  for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    if (const auto bytes = Limit(FirstLine(folder / file))) Tighten(limits.memory_bytes, *bytes);
  }
}

}  // namespace

CgroupLimits ReadCgroupLimits(const std::filesystem::path& root) {
  CgroupLimits limits;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // The controllers name the mount: "cpu,cpuacct" and the like, or "" in version 2.
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3) continue;
    std::filesystem::path folder = root / "sys/fs/cgroup" / parts[1];
    ReadLimitsIn(folder, limits);
    for (const std::filesystem::path& step : std::filesystem::path(parts[2]).relative_path()) {
      ReadLimitsIn(folder /= step, limits);
    }
  }
  return limits;
}

}  // namespace gpuyard::server
