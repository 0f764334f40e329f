#include "server/protocol/samples.h"

#include "server/protocol/frames.h"

namespace gpuyard::server {

GPUYARD_FIELDS(SampledProcess, it.pid, it.is_display, it.is_mps_server, it.memory_bytes, it.user,
               it.command, it.command_line)
GPUYARD_FIELDS(SampledLink, it.card, it.closeness)
GPUYARD_FIELDS(SpeedReadings, it.clock_mhz, it.max_clock_mhz, it.memory_clock_mhz,
               it.max_memory_clock_mhz, it.throttle_causes, it.energy_joules,
               it.pcie_rx_bytes_per_second, it.pcie_tx_bytes_per_second, it.pcie_generation,
               it.pcie_lanes, it.max_pcie_lanes)
GPUYARD_FIELDS(GpuSample, it.card, it.round, it.error, it.broken, it.driver_mismatch, it.processes,
               it.used_bytes, it.utilization_percent, it.temperature_celsius, it.power_watts,
               it.power_limit_watts, it.ecc_corrected, it.ecc_uncorrected, it.new_xids,
               it.recovery_action, it.speed, it.links)

std::string EncodeSample(const GpuSample& sample) { return Encode(sample); }

absl::StatusOr<GpuSample> DecodeSample(std::string_view body) { return Decode<GpuSample>(body); }

}  // namespace gpuyard::server
