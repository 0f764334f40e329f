#include "server/pool/host.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>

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
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    if (const auto bytes = Limit(FirstLine(folder / file))) Tighten(limits.memory_bytes, *bytes);
  }
}

std::string ProcessorName() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) {
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
  }
  return "CPU";
}

// Hyperthreads share a core's arithmetic units, so they count as one.
std::vector<std::vector<int>> AllowedCores() {
  std::vector<cpu_set_t> mask(16);
  const size_t mask_bytes = mask.size() * sizeof(cpu_set_t);
  sched_getaffinity(0, mask_bytes, mask.data());
  std::vector<std::vector<int>> cores;
  std::map<std::string, size_t> core_by_siblings;
  for (int cpu = 0; cpu < static_cast<int>(8 * mask_bytes); ++cpu) {
    if (!CPU_ISSET_S(cpu, mask_bytes, mask.data())) continue;
    const std::string siblings = FirstLine(
        absl::StrCat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
    const auto [entry, added] =
        core_by_siblings.emplace(siblings.empty() ? absl::StrCat(cpu) : siblings, cores.size());
    if (added) cores.emplace_back();
    cores[entry->second].push_back(cpu);
  }
  return cores;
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

Host InspectHost() {
  const CgroupLimits limits = ReadCgroupLimits("/");
  Host host{.processor = ProcessorName(),
            .cores = {AllowedCores()},
            .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
  const auto cores = static_cast<double>(host.cores.cores.size());
  // Rounded down, since a throttled thread holds up all the others.
  host.cores.threads = static_cast<int>(std::clamp(limits.cpus.value_or(cores), 1.0, cores));
  host.memory_is_limited = limits.memory_bytes.value_or(host.memory_bytes) < host.memory_bytes;
  if (host.memory_is_limited) host.memory_bytes = *limits.memory_bytes;
  return host;
}

CoreSet ShareOf(const CoreSet& all, int part, int parts) {
  const auto count = static_cast<int>(all.cores.size());
  const int size = std::max(1, count / parts);
  const auto first = all.cores.begin() + part * size % count;
  return {{first, first + size}, std::clamp(all.threads / parts, 1, size)};
}

}  // namespace gpuyard::server
