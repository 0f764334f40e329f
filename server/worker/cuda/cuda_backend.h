#pragma once

#include <memory>
#include <string>

#include "server/worker/backend.h"

namespace gpuyard::server {

// Creates a context on the first GPU that this process can see, and attaches the calling thread.
// Compiled kernels are kept in `cache_folder`, unless it is empty.
absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(const std::string& cache_folder);

}  // namespace gpuyard::server
