#include "server/pool/host.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>

namespace gpuyard::server {
namespace {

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
    std::string siblings;
    std::getline(std::ifstream(absl::StrCat("/sys/devices/system/cpu/cpu", cpu,
                                            "/topology/thread_siblings_list")),
                 siblings);
    const auto [entry, added] =
        core_by_siblings.emplace(siblings.empty() ? absl::StrCat(cpu) : siblings, cores.size());
    if (added) cores.emplace_back();
    cores[entry->second].push_back(cpu);
  }
  return cores;
}

}  // namespace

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
