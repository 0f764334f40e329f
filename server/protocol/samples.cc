#include "server/protocol/samples.h"

#include "server/protocol/frames.h"

namespace gpuyard::server {

GPUYARD_FIELDS(SampledProcess, it.pid, it.is_display, it.memory_bytes, it.user, it.command,
               it.command_line)
GPUYARD_FIELDS(SampledLink, it.card, it.closeness)
GPUYARD_FIELDS(GpuSample, it.card, it.round, it.error, it.broken, it.driver_mismatch, it.processes,
               it.used_bytes, it.utilization_percent, it.temperature_celsius, it.power_watts,
               it.power_limit_watts, it.ecc_corrected, it.ecc_uncorrected, it.new_xids, it.links)

std::string EncodeSample(const GpuSample& sample) { return Encode(sample); }

absl::StatusOr<GpuSample> DecodeSample(std::string_view body) { return Decode<GpuSample>(body); }

}  // namespace gpuyard::server
