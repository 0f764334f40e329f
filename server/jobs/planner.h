#pragma once

#include <absl/functional/any_invocable.h>

#include <deque>

#include "server/base/lru_cache.h"
#include "server/jobs/request.h"
#include "server/pool/inventory.h"

namespace gpuyard::server {

// Plans jobs, and remembers the plans for an idle machine. Large graphs are planned off the
// executor. Use it only from the executor's actions.
class Planner {
 public:
  struct Question {
    std::shared_ptr<const Graph> graph;
    ProgramOptions program;
    PlanOptions options;
  };
  using Answer = absl::AnyInvocable<void(absl::StatusOr<PlannedJob>)>;

  // `backlog` is the live count of seconds queued on each device.
  Planner(Executor& executor, const Machine& machine, const std::vector<double>& backlog);

  // `answer` may run before this returns.
  void Ask(Question question, Answer answer);

 private:
  struct Pending {
    PlannedJob idle;
    PlanOptions options;
    Answer answer;
  };
  using MaybePlan = absl::StatusOr<std::shared_ptr<const Plan>>;

  // Runs `make` here if the graph is small and otherwise elsewhere, and then `use` here.
  void Compute(const Graph& graph, absl::AnyInvocable<MaybePlan()> make,
               absl::AnyInvocable<void(MaybePlan)> use);
  PlannedJob Remember(const std::string& key, const std::shared_ptr<const Plan>& idle);
  // Answers with the plan for an idle machine, or with a new one if work is queued.
  void Adapt(Pending pending);
  void PlaceUnderLoad(Pending pending, Action then);
  void PlaceNextLarge();

  Executor& executor_;
  const Machine& machine_;
  const std::vector<double>& backlog_;
  // They go one at a time, so that each counts the work of those before it.
  std::deque<Pending> large_;
  LruCache<std::string, PlannedJob> cache_;
  uint64_t next_stage_key_ = 1;
};

}  // namespace gpuyard::server
