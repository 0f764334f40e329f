#pragma once

#include "server/detached/job_book.h"
#include "server/monitor/device_state.h"
#include "server/monitor/job_history.h"
#include "server/monitor/usage.h"

namespace gpuyard::server {

// Follows the jobs, leases and readings, and keeps what status calls need of the past.
struct Monitor {
  Monitor(Executor& executor, const StatusSources& parts, Store& store, const JobBook& book,
          const DiskBudget& tensor_budget, std::function<std::string(uint64_t)> job_name);

  const StatusSources sources;
  const JobBook& detached_jobs;
  const DiskBudget& tensor_disk;
  JobHistory history;
  UsageMeter usage;
};

}  // namespace gpuyard::server
