#include "server/monitor/monitor.h"

#include "server/monitor/outside_use.h"

namespace gpuyard::server {

Monitor::Monitor(Executor& executor, const StatusSources& parts, Store& store,
                 const JobStore& stored_jobs, const DiskBudget& tensor_budget,
                 const JobHistory& ended_jobs)
    : sources(parts),
      detached_jobs(stored_jobs),
      tensor_disk(tensor_budget),
      history(ended_jobs),
      usage(sources, store) {
  executor.Post([this] {
    usage.Start();
    ShareOutsideUse(sources.readings, sources.gpu_count(), sources.scheduler.sharing());
    sources.scheduler.Subscribe([this](const JobRecord& job) { usage.AddJob(job); });
  });
}

}  // namespace gpuyard::server
