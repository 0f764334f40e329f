#include "server/monitor/speed_findings.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace gpuyard::server {
namespace {

struct Throttling {
  std::string_view cause;
  // A note is for what a healthy card does under load, or what somebody chose.
  Finding::Severity severity;
  const char* meaning;
  const char* fix;
};

constexpr auto kThrottlings = std::to_array<Throttling>({
    {"temperature", Finding::kWarning, "it is too hot", "Check its fans and the airflow."},
    {"power_brake", Finding::kWarning, "the power supply has asked it to slow down",
     "Check the power supply and the GPU's power cables."},
    {"hardware_slowdown", Finding::kWarning, "its hardware has slowed it down",
     "Check its cooling and its power supply."},
    {"power_cap", Finding::kNote, "it is at its power limit",
     "That is usual under full load. `nvidia-smi --power-limit` may allow more."},
    {"clock_setting", Finding::kNote, "its clocks have been set lower",
     "If that is not intended, run `nvidia-smi --reset-gpu-clocks` and `nvidia-smi "
     "--reset-applications-clocks`."},
    {"sync_boost", Finding::kNote, "it keeps pace with a slower GPU of its sync boost group",
     "See what slows the other GPUs."},
});

void FindSlowCard(const std::string& name, const GpuReading& reading,
                  std::vector<Finding>& findings) {
  const SpeedReadings& speed = reading.speed;
  // An idle card lowers its clocks and may narrow its link, which costs nobody anything.
  const bool idle = reading.utilization_percent == 0;
  const std::string clocks =
      speed.clock_mhz && speed.max_clock_mhz
          ? absl::StrCat(" to ", *speed.clock_mhz, " of ", *speed.max_clock_mhz, " MHz")
          : "";
  for (const Throttling& it : kThrottlings) {
    if (!speed.throttle_causes || std::ranges::count(*speed.throttle_causes, it.cause) == 0 ||
        (idle && it.severity == Finding::kNote)) {
      continue;
    }
    findings.push_back({"gpu_throttled", it.severity, name,
                        absl::StrCat("it is throttled", clocks, ", as ", it.meaning), it.fix});
  }
  if (!idle && speed.pcie_lanes && speed.pcie_lanes < speed.max_pcie_lanes) {
    findings.push_back({"narrow_link", Finding::kNote, name,
                        absl::StrCat("its PCIe link uses ", *speed.pcie_lanes, " of ",
                                     *speed.max_pcie_lanes, " lanes, which slows its copies"),
                        "Seat the card again, or move it to a slot with more lanes."});
  }
}

}  // namespace

void FindSlowGpus(const Monitor& monitor, std::vector<Finding>& findings) {
  const StatusSources& sources = monitor.sources;
  for (const int32_t gpu : sources.Cards()) {
    if (!sources.IsFirstOnItsCard(gpu)) continue;
    FindSlowCard(sources.device(gpu).name, sources.readings.Of(gpu), findings);
  }
  for (const int32_t gpu : sources.Cards()) {
    const std::string& cause = sources.pool.SharingFault(gpu);
    if (cause.empty()) continue;
    findings.push_back(
        {"no_direct_copies", Finding::kWarning, sources.device(gpu).name,
         absl::StrCat("the tensors of its whole models go through the host: ", cause),
         "Results are right, but slower. This system may not let processes share a card's memory. "
         "Run such models op by op, or restart gpuyard-server to try again."});
  }
  for (const auto& [pair, cause] : sources.scheduler.costs().refused_pairs()) {
    findings.push_back(
        {"no_direct_copies", Finding::kWarning, sources.device(pair.first).name,
         absl::StrCat("its copies to and from ", sources.device(pair.second).name,
                      " go through the host: ", cause),
         "Results are right, but slower. The IOMMU and PCIe ACS settings are the usual causes. "
         "Other programs' direct copies, such as NCCL's, may fail too. Restart gpuyard-server to "
         "try again."});
  }
  for (const Verdict& verdict : monitor.fast_paths.verdicts()) {
    if (verdict.fault.empty()) continue;
    findings.push_back(
        {"fast_path_off", Finding::kWarning, "",
         absl::StrCat("a fast path is off: ", verdict.subject,
                      " failed its check: ", verdict.fault),
         absl::StrCat("Results are right, but slower. A new driver or library is checked again. To "
                      "check again now, delete ",
                      (monitor.fast_paths.kernel_cache() / "verdicts").string(),
                      " and restart gpuyard-server.")});
  }
}

}  // namespace gpuyard::server
