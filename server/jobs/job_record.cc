#include "server/jobs/job_record.h"

#include <algorithm>

#include "server/jobs/job.h"

namespace gpuyard::server {

JobRecord RecordOf(const Job& job, Clock::time_point now) {
  const Clock::time_point admission = job.admission.value_or(now);
  JobRecord record{.id = job.id,
                   .owner = job.request.caller.user,
                   .detached = job.request.detached,
                   .priority = job.request.priority,
                   .nodes = std::ssize(job.request.graph->nodes),
                   .fraction = job.fraction_done(),
                   .arrival = job.arrival,
                   .wait_seconds = ToSeconds(admission - job.arrival),
                   .run_seconds = ToSeconds(now - admission),
                   .predicted_seconds = job.planned.predicted_seconds,
                   .gpu_seconds = job.gpu_seconds};
  if (job.planned.plan == nullptr) return record;
  for (const Stage& stage : job.plan().stages) {
    if (std::ranges::count(record.devices, stage.device) == 0)
      record.devices.push_back(stage.device);
  }
  std::ranges::sort(record.devices);
  record.fallback_cause = job.plan().report.fallback_cause;
  return record;
}

}  // namespace gpuyard::server
