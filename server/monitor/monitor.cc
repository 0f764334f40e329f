#include "server/monitor/monitor.h"

#include "server/monitor/outside_use.h"

namespace gpuyard::server {

Monitor::Monitor(Executor& executor, const StatusSources& parts, Store& store,
                 const JobStore& stored_jobs, const DiskBudget& tensor_budget,
                 const DiskBudget& model_budget, const JobHistory& ended_jobs,
                 std::filesystem::path kernel_cache)
    : sources(parts),
      detached_jobs(stored_jobs),
      tensor_disk(tensor_budget),
      model_disk(model_budget),
      history(ended_jobs),
      usage(sources, store),
      fast_paths(executor, std::move(kernel_cache)) {
  executor.Post([this] {
    usage.Start();
    if (!sources.Cards().empty()) sources.readings.Subscribe([this] { fast_paths.Refresh(); });
    ShareOutsideUse(sources.readings, sources.gpu_count(), sources.scheduler.sharing());
    sources.scheduler.Subscribe([this](const JobRecord& job) { usage.AddJob(job); });
  });
}

}  // namespace gpuyard::server
