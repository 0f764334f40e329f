#pragma once

#include <vector>

#include "server/protocol/messages.h"

namespace gpuyard::server {

// The cards and their MIG instances, which CUDA does not list. Empty if NVML is absent or hangs. In
// that case a thread may stay stuck in it, so end the process with _Exit.
std::vector<ListedCard> ListCardsByNvml();

}  // namespace gpuyard::server
