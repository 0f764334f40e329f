#pragma once

#include "server/jobs/gpu_sharing.h"
#include "server/leases/readings.h"

namespace gpuyard::server {

// After each round of readings, tells the scheduler what other programs hold of each GPU.
void ShareOutsideUse(Readings& readings, int32_t gpu_count, GpuSharing& sharing);

}  // namespace gpuyard::server
