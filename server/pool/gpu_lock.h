#pragma once

#include <absl/status/statusor.h>

#include <string_view>
#include <vector>

#include "common/unique_fd.h"

namespace gpuyard::server {

// Claims a GPU against every other server on the machine, for as long as the descriptors are open.
// Gives ALREADY_EXISTS if one has it. With GPUYARD_LOCK_DIR, only the servers that share that
// folder count.
absl::StatusOr<std::vector<UniqueFd>> LockGpu(std::string_view uuid);

}  // namespace gpuyard::server
