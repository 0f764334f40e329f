#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "common/unique_fd.h"

namespace gpuyard::server {

// Claims a GPU against every other server on the machine, for as long as the descriptor is open.
// Gives ALREADY_EXISTS if one has it.
absl::StatusOr<UniqueFd> LockGpu(std::string_view uuid);

}  // namespace gpuyard::server
