#include "server/worker/monitor/speed_reader.h"

#include <array>

namespace gpuyard::server {
namespace {

// A little under the time between the server's regular rounds.
constexpr std::chrono::milliseconds kSpeedPeriod{900};

constexpr unsigned long long kThermalBits =
    nvmlClocksEventReasonSwThermalSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown;

// NVML's bits for each of kThrottleCauses.
constexpr std::array<unsigned long long, kThrottleCauses.size()> kThrottleBits = {
    nvmlClocksEventReasonSwPowerCap,
    kThermalBits,
    nvmlClocksThrottleReasonHwPowerBrakeSlowdown,
    nvmlClocksThrottleReasonHwSlowdown,
    nvmlClocksEventReasonApplicationsClocksSetting | nvmlClocksEventReasonDisplayClockSetting,
    nvmlClocksEventReasonSyncBoost};

std::vector<std::string> ThrottleCauses(unsigned long long bits) {
  // The general bit comes with each of the two that say more.
  if ((bits & (nvmlClocksThrottleReasonHwThermalSlowdown |
               nvmlClocksThrottleReasonHwPowerBrakeSlowdown)) != 0) {
    bits &= ~nvmlClocksThrottleReasonHwSlowdown;
  }
  std::vector<std::string> causes;
  for (size_t i = 0; i < kThrottleBits.size(); ++i) {
    if ((bits & kThrottleBits[i]) != 0) causes.emplace_back(kThrottleCauses[i]);
  }
  return causes;
}

SpeedReadings ReadSpeed(const Nvml& nvml, nvmlDevice_t card) {
  const auto read = [&](auto call, auto... which) -> std::optional<int32_t> {
    unsigned value = 0;
    if (call(card, which..., &value) != NVML_SUCCESS) return std::nullopt;
    return static_cast<int32_t>(value);
  };
  const auto throughput = [&](nvmlPcieUtilCounter_t direction) -> std::optional<int64_t> {
    const std::optional<int32_t> kibibytes = read(nvml.nvmlDeviceGetPcieThroughput, direction);
    if (!kibibytes.has_value()) return std::nullopt;
    return int64_t{1024} * *kibibytes;
  };
  SpeedReadings speed{.clock_mhz = read(nvml.nvmlDeviceGetClockInfo, NVML_CLOCK_SM),
                      .max_clock_mhz = read(nvml.nvmlDeviceGetMaxClockInfo, NVML_CLOCK_SM),
                      .memory_clock_mhz = read(nvml.nvmlDeviceGetClockInfo, NVML_CLOCK_MEM),
                      .max_memory_clock_mhz = read(nvml.nvmlDeviceGetMaxClockInfo, NVML_CLOCK_MEM),
                      .pcie_rx_bytes_per_second = throughput(NVML_PCIE_UTIL_RX_BYTES),
                      .pcie_tx_bytes_per_second = throughput(NVML_PCIE_UTIL_TX_BYTES),
                      .pcie_generation = read(nvml.nvmlDeviceGetCurrPcieLinkGeneration),
                      .pcie_lanes = read(nvml.nvmlDeviceGetCurrPcieLinkWidth),
                      .max_pcie_lanes = read(nvml.nvmlDeviceGetMaxPcieLinkWidth)};
  unsigned long long bits = 0;
  if (nvml.nvmlDeviceGetCurrentClocksEventReasons(card, &bits) == NVML_SUCCESS) {
    speed.throttle_causes = ThrottleCauses(bits);
  }
  unsigned long long millijoules = 0;
  if (nvml.nvmlDeviceGetTotalEnergyConsumption(card, &millijoules) == NVML_SUCCESS) {
    speed.energy_joules = static_cast<double>(millijoules) / 1e3;
  }
  return speed;
}

}  // namespace

const SpeedReadings& SpeedReader::Read(const Nvml& nvml, nvmlDevice_t card) {
  if (next_.valid() && next_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    latest_ = next_.get();
  }
  const auto now = std::chrono::steady_clock::now();
  if (!last_begun_.has_value()) {
    latest_ = ReadSpeed(nvml, card);
    last_begun_ = now;
  } else if (!next_.valid() && now - *last_begun_ >= kSpeedPeriod) {
    next_ = std::async(std::launch::async, ReadSpeed, std::cref(nvml), card);
    last_begun_ = now;
  }
  return latest_;
}

}  // namespace gpuyard::server
