#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "server/protocol/messages.h"

namespace gpuyard::server {

// Describes the GPUs that the driver shows this process, without creating a context on any.
absl::StatusOr<std::vector<ProbedGpu>> ProbeGpus();

}  // namespace gpuyard::server
