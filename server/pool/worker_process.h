#pragma once

#include <filesystem>

#include "server/base/event_loop.h"
#include "server/pool/worker_link.h"

namespace gpuyard::server {

struct WorkerProgram {
  std::filesystem::path path;
  // Where GPU workers keep compiled kernels; empty for nowhere.
  std::filesystem::path kernel_cache;
  // It runs one whole model, on one lane.
  bool for_models = false;
};

// Starts real processes, each of which sees only its own GPU or cores.
WorkerLauncher ProcessLauncher(EventLoop& loop, WorkerProgram program);

}  // namespace gpuyard::server
