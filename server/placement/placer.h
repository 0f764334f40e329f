// Chooses a device for each task by list scheduling: the task with the longest way to go comes
// first, and goes where it would finish soonest, counting copies and the work already queued.
#pragma once

#include <span>
#include <vector>

#include "server/placement/constraints.h"

namespace gpuyard::server {

struct Decision {
  enum class Rule : uint8_t {
    kOnlyCandidate,
    kColocated,
    kEarliestFinish,
    kTooSmall,  // For a GPU.
    kNoGpu,
    kWithConsumer,  // A source goes to the first task that reads it,
    kWhereItIs,     // or stays where it is if none does.
  };

  int32_t device = kNone;
  Rule rule = Rule::kOnlyCandidate;
  // The task that it was colocated with, or its consumer.
  int32_t related = kNone;
  // The next best device, if there was a choice.
  int32_t runner_up = kNone;
  double finish_seconds = 0;
  double runner_up_seconds = 0;
};

struct Assignment {
  std::vector<Decision> decisions;  // For each task.
  std::vector<int32_t> order;       // Each device runs its tasks in this order. No source is in it.
  double finish_seconds = 0;
  bool had_choices = false;
};

Assignment Place(const Program& program, const Constraints& constraints, const PlanOptions& options,
                 const Machine& machine, const Situation& situation);

// The device that holds a source before the job starts. One that the job loads counts as CPU:0's.
int32_t HomeOf(const Task& source, const PlanOptions& options, const Machine& machine);

}  // namespace gpuyard::server
