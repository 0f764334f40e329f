#include "server/monitor/monitor.h"

#include "server/monitor/outside_use.h"

namespace gpuyard::server {

Monitor::Monitor(Executor& executor, const StatusSources& parts, Store& store, const JobBook& book,
                 const DiskBudget& tensor_budget, std::function<std::string(uint64_t)> job_name)
    : sources(parts),
      detached_jobs(book),
      tensor_disk(tensor_budget),
      history(std::move(job_name)),
      usage(sources, store) {
  executor.Post([this] {
    usage.Start();
    ShareOutsideUse(sources.readings, sources.gpu_count(), sources.scheduler.sharing());
    sources.scheduler.Subscribe([this](const JobRecord& job) {
      history.Add(job);
      usage.AddJob(job);
    });
  });
}

}  // namespace gpuyard::server
