// A task's time is a sum of terms. Each is a nominal time, from the device's peak rates, times a
// factor that is learnt for that device, kind of work and dtype.
#pragma once

#include <array>

#include "server/placement/machine.h"

namespace gpuyard::server {

struct CostTerm {
  int32_t factor = 0;  // Indexes DeviceModel::factors.
  double nominal_seconds = 0;
};

// For the launch, the arithmetic and the traffic to memory. The task must have a kernel.
std::array<CostTerm, 3> CostTermsOf(const Task& task, const DeviceModel& device);

}  // namespace gpuyard::server
