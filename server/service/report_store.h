#pragma once

#include <deque>
#include <map>

#include "server/jobs/scheduler.h"
#include "server/report/job_report.h"

namespace gpuyard::server {

// Keeps the reports of the jobs that ended lately, within a cap on their memory. Jobs of one plan
// share it, and a small plan is only pointed to until somebody asks, so a small job costs little.
// Use it only from the executor's actions.
class ReportStore {
 public:
  // Makes a report. It is slow, and may run on any thread.
  using Reader = std::function<v1::JobReport()>;

  ReportStore(Executor& executor, Scheduler& scheduler, int64_t most_bytes);

  // For a job that is active or has ended. Null if it has no plan, or its report is not kept.
  Reader Find(uint64_t id) const;

 private:
  // It has `plan` or `encoded`, or neither if its report is too large to keep.
  struct KeptPlan {
    std::shared_ptr<const Plan> plan;
    std::shared_ptr<const std::string> encoded;
    int64_t bytes = 0;
    int64_t jobs = 0;
  };
  using Plans = std::map<std::weak_ptr<const Plan>, KeptPlan, std::owner_less<>>;

  struct KeptJob {
    uint64_t id = 0;
    Plans::iterator plan;
    JobMeasurements measurements;
    int64_t bytes = 0;
  };

  void Add(const Job& job, const JobRecord& record, const JobResult* result);
  Plans::iterator Keep(const std::shared_ptr<const Plan>& plan);
  void EncodeElsewhere(std::shared_ptr<const Plan> plan);
  KeptJob TakeOldest(std::deque<KeptJob>& jobs);
  void Trim();

  Executor& executor_;
  const Scheduler& scheduler_;
  const int64_t most_bytes_;
  int64_t bytes_ = 0;
  Plans plans_;
  // As in JobHistory, and oldest first.
  std::deque<KeptJob> recent_;
  std::deque<KeptJob> notable_;
};

}  // namespace gpuyard::server
