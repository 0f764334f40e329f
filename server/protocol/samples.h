// What the server and `gpuyard-worker --monitor` say to each other. The server sends the number of
// a round as eight bytes, and each GPU's thread answers the latest round with a frame.
#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuyard::server {

inline constexpr int kMonitorFd = 3;

// Some sandboxes give every process this id.
inline constexpr int32_t kAnonymousPid = 1;

struct SampledProcess {
  int32_t pid = 0;
  bool is_display = false;
  bool is_mps_server = false;
  std::optional<int64_t> memory_bytes;
  // These are empty if /proc does not show the process.
  std::string user;
  std::string command;  // The name that the kernel has for it.
  std::string command_line;
};

struct SampledLink {
  int32_t card = 0;
  int32_t closeness = 0;
};

// The readings that say why a GPU is slow. devices.proto describes them.
struct SpeedReadings {
  std::optional<int32_t> clock_mhz;
  std::optional<int32_t> max_clock_mhz;
  std::optional<int32_t> memory_clock_mhz;
  std::optional<int32_t> max_memory_clock_mhz;
  std::optional<std::vector<std::string>> throttle_causes;
  std::optional<double> energy_joules;
  std::optional<int64_t> pcie_rx_bytes_per_second;
  std::optional<int64_t> pcie_tx_bytes_per_second;
  std::optional<int32_t> pcie_generation;
  std::optional<int32_t> pcie_lanes;
  std::optional<int32_t> max_pcie_lanes;
};

inline constexpr std::array kThrottleCauses = {"power_cap",         "temperature",   "power_brake",
                                               "hardware_slowdown", "clock_setting", "sync_boost"};

struct GpuSample {
  int32_t card = 0;  // Its place among the monitor's arguments.
  uint64_t round = 0;
  std::string error;    // Why there are no readings; empty if there are.
  bool broken = false;  // The error is the card's, and not the library's.
  bool driver_mismatch = false;
  std::optional<std::vector<SampledProcess>> processes;
  std::optional<int64_t> used_bytes;  // Without what the driver reserves.
  std::optional<int32_t> utilization_percent;
  std::optional<int32_t> temperature_celsius;
  std::optional<double> power_watts;
  std::optional<double> power_limit_watts;
  std::optional<int64_t> ecc_corrected;
  std::optional<int64_t> ecc_uncorrected;
  std::optional<std::vector<int32_t>> new_xids;
  // What the driver says must be done, such as "a reset", or "" for nothing. Drivers before 570 do
  // not say.
  std::optional<std::string> recovery_action;
  SpeedReadings speed;
  // In a card's first good sample: its links to the cards that answered before it.
  std::vector<SampledLink> links;
};

std::string EncodeSample(const GpuSample& sample);
absl::StatusOr<GpuSample> DecodeSample(std::string_view body);

}  // namespace gpuyard::server
