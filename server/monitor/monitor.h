#pragma once

#include "server/detached/job_store.h"
#include "server/monitor/device_state.h"
#include "server/monitor/fast_path_watch.h"
#include "server/monitor/usage.h"
#include "server/service/job_history.h"

namespace gpuyard::server {

// Follows the jobs, leases and readings, and keeps what status calls need of the past.
struct Monitor {
  Monitor(Executor& executor, const StatusSources& parts, Store& store, const JobStore& stored_jobs,
          const DiskBudget& tensor_budget, const DiskBudget& model_budget,
          const JobHistory& ended_jobs, std::filesystem::path kernel_cache);

  const StatusSources sources;
  const JobStore& detached_jobs;
  const DiskBudget& tensor_disk;
  const DiskBudget& model_disk;
  const JobHistory& history;
  UsageMeter usage;
  FastPathWatch fast_paths;
};

}  // namespace gpuyard::server
