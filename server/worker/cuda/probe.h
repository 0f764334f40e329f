#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "server/protocol/messages.h"

namespace gpuyard::server {

// Describes the GPUs that the driver shows this process, without creating a context on any.
absl::StatusOr<std::vector<ProbedGpu>> ProbeGpus();

// Only their UUIDs, in CUDA's order. It loads no library but the driver.
absl::StatusOr<std::vector<std::string>> ListGpuUuids();

// Why a worker could not start on the one visible GPU: RESOURCE_EXHAUSTED if another program has
// the only context that its compute mode allows, since that is no fault, and otherwise `failure`.
absl::Status ExplainFailedStart(const absl::Status& failure);

}  // namespace gpuyard::server
