#include "server/placement/machine.h"

#include "server/placement/cost_terms.h"

namespace gpuyard::server {

double LinkBandwidth(const Machine& machine, int32_t from_memory, int32_t to_memory) {
  const auto gpu = [&](int32_t memory) -> const DeviceModel& {
    return machine.devices[Machine::GpuOf(memory)];
  };
  if (to_memory == kHostMemory) return gpu(from_memory).download_bandwidth;
  const DeviceModel& destination = gpu(to_memory);
  if (from_memory == kHostMemory) return destination.upload_bandwidth;
  if (destination.direct_bandwidths.empty()) {
    return std::min(gpu(from_memory).download_bandwidth, destination.upload_bandwidth);
  }
  return destination.direct_bandwidths[Machine::GpuOf(from_memory)];
}

double CopySeconds(const Machine& machine, int32_t from_memory, int32_t to_memory, int64_t bytes) {
  if (from_memory == to_memory) return 0;
  const auto step = [&](int32_t from, int32_t to) {
    return kHandOverSeconds + static_cast<double>(bytes) / LinkBandwidth(machine, from, to);
  };
  if (machine.CopiesDirectly(from_memory, to_memory)) return step(from_memory, to_memory);
  return step(from_memory, kHostMemory) + step(kHostMemory, to_memory);
}

double TaskSeconds(const Task& task, const DeviceModel& device) {
  if (task.kind != Task::Kind::kKernel) return 0;
  double seconds = 0;
  for (const CostTerm& term : CostTermsOf(task, device)) {
    seconds += term.nominal_seconds * (device.factors.empty() ? 1 : device.factors[term.factor]);
  }
  return seconds;
}

}  // namespace gpuyard::server
