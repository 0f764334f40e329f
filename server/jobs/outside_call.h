#pragma once

#include "server/jobs/workload.h"

namespace gpuyard::server {

// A job of one stage that no device's own worker runs, such as a whole model. It queues, reserves
// memory and takes its turn like any other. Use it only from the executor's actions.
class OutsideCall {
 public:
  using OnDone = absl::AnyInvocable<void(const StageDone&)>;

  virtual ~OutsideCall() = default;

  // The plan has no outputs, since their sizes are known only afterwards.
  virtual absl::StatusOr<PlannedJob> MakePlan(const Job& job, const Machine& machine,
                                              const Workload& workload) = 0;
  virtual bool NeedsNewPlan() const = 0;

  // `on_done` runs later, once the job's memory is at rest.
  virtual void Run(const JobRef& job, OnDone on_done) = 0;
  virtual void Cancel() = 0;

  // After a stage that failed: the job's error, or OK if a new plan may do better.
  virtual absl::Status Failure() const = 0;
  // After one that did not.
  virtual void Complete(JobResult& result) = 0;
};

}  // namespace gpuyard::server
