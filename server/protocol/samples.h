// What the server and `gpuyard-worker --monitor` say to each other. The server sends the number of
// a round as eight bytes, and each GPU's thread answers the latest round with a frame.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuyard::server {

inline constexpr int kMonitorFd = 3;

struct SampledProcess {
  int32_t pid = 0;
  bool is_display = false;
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
  // In a card's first good sample: its links to the cards that answered before it.
  std::vector<SampledLink> links;
};

std::string EncodeSample(const GpuSample& sample);
absl::StatusOr<GpuSample> DecodeSample(std::string_view body);

}  // namespace gpuyard::server
