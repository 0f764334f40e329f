#pragma once

#include <memory>

#include "server/worker/backend.h"

namespace gpuyard::server {

// Computes on OpenMP's threads, whose number and cores the server sets through the environment.
// It also serves emulated GPUs, whose "device memory" is private to the process.
std::unique_ptr<Backend> CreateCpuBackend();

}  // namespace gpuyard::server
