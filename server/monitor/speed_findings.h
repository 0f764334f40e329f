#pragma once

#include "server/monitor/findings.h"

namespace gpuyard::server {

// Adds what makes GPUs slower than they could be: their clocks, their links, copies between
// them that go through the host, and fast paths that are off.
void FindSlowGpus(const Monitor& monitor, std::vector<Finding>& findings);

}  // namespace gpuyard::server
