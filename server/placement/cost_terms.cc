#include "server/placement/cost_terms.h"

namespace gpuyard::server {

std::array<CostTerm, 3> CostTermsOf(const Task& task, const DeviceModel& device) {
  const double flops =
      task.type.dtype == DType::kFloat64 ? device.float64_flops : device.float32_flops;
  return {{{0, device.is_gpu ? 5e-6 : 0.2e-6},
           {1, task.flops / flops},
           {2, task.traffic_bytes / device.memory_bandwidth}}};
}

}  // namespace gpuyard::server
