#pragma once

#include <absl/functional/any_invocable.h>

#include "server/base/lru_cache.h"
#include "server/jobs/request.h"
#include "server/pool/inventory.h"

namespace gpuyard::server {

// Estimates each device's speed from its kind and size.
Machine ModelMachine(const Inventory& inventory);

// Plans jobs, and remembers the plans for an idle machine. Large graphs are planned off the
// executor. Use it only from the executor's actions.
class Planner {
 public:
  struct Question {
    std::shared_ptr<const Graph> graph;
    std::vector<std::optional<TensorType>> feeds;
    PlanOptions options;
  };
  using Answer = absl::AnyInvocable<void(absl::StatusOr<PlannedJob>)>;

  Planner(Executor& executor, Machine machine);

  const Machine& machine() const { return machine_; }

  // `backlog` is the seconds queued on each device. `answer` may run before this returns.
  void Ask(Question question, const std::vector<double>& backlog, Answer answer);

 private:
  struct Plans {
    std::shared_ptr<const Plan> idle;
    std::shared_ptr<const Plan> under_load;  // Null if the idle one serves.
  };

  // Makes what is missing from `plans`. It touches no state, so it runs on any thread.
  absl::StatusOr<Plans> Complete(Plans plans, const Question& question,
                                 const std::vector<double>& backlog) const;
  PlannedJob Remember(const std::string& key, const std::shared_ptr<const Plan>& idle);

  Executor& executor_;
  const Machine machine_;
  LruCache<std::string, PlannedJob> cache_;
  uint64_t next_stage_key_ = 1;
};

}  // namespace gpuyard::server
