#pragma once

#include <absl/functional/any_invocable.h>

#include <deque>
#include <functional>
#include <map>

#include "server/base/lru_cache.h"
#include "server/jobs/workload.h"

namespace gpuyard::server {

// Plans jobs around the work that is queued. It remembers each graph's plan for an idle machine and
// for the loads that it has met, and improves the first in the background if the graph comes again.
// Large graphs, and long searches, are planned off the executor.
// Use it only from the executor's actions.
class Planner {
 public:
  struct Question {
    std::shared_ptr<const Graph> graph;
    ProgramOptions program;
    PlanOptions options;
    int64_t repeat = 1;
    // For each memory, the bytes to leave to others. Usually empty.
    std::vector<int64_t> occupied;
    std::vector<int32_t> barred_gpus;  // Booked for other users. Usually empty.
  };
  using Answer = absl::AnyInvocable<void(absl::StatusOr<PlannedJob>)>;
  // A new object means that plans are out of date.
  using CurrentMachine =
      std::function<std::shared_ptr<const Machine>(const std::vector<int32_t>& barred_gpus)>;

  Planner(Executor& executor, CurrentMachine machine, const Workload& workload);

  // `answer` may run before this returns.
  void Ask(Question question, Answer answer);

 private:
  // The plans for one question on one machine.
  struct Entry {
    std::string key;
    std::shared_ptr<const Machine> machine;
    std::shared_ptr<const Program> program;
    PlanOptions options;
    std::vector<int32_t> barred_gpus;
    PlannedJob idle;
    // By backlog, and occupied memory.
    std::map<std::pair<std::vector<double>, std::vector<int64_t>>, PlannedJob> under_load;
    int64_t uses = 0;
    double refined_seconds = 0;
    bool large = false;     // Its plans are made off the executor.
    bool met_load = false;  // Its last job found the machine busy.
  };

  struct Pending {
    std::shared_ptr<Entry> entry;
    int64_t repeat;
    std::vector<int64_t> occupied;
    Answer answer;
  };
  using MaybePlanned = absl::StatusOr<PlannedJob>;

  // Runs `make` here if it can be quick and otherwise elsewhere, and then `use` here.
  void Compute(bool large, absl::AnyInvocable<MaybePlanned(bool quick)> make,
               absl::AnyInvocable<void(MaybePlanned)> use);
  void OffloadNext();
  void Remember(const std::shared_ptr<Entry>& entry);
  void Adapt(Pending pending);
  void PlaceUnderLoad(Pending pending, Action then);
  void PlaceNextLarge();
  void Reply(Pending& pending, PlannedJob planned);
  void RefineIfWorthIt(const std::shared_ptr<Entry>& entry, int64_t repeat);

  Executor& executor_;
  const CurrentMachine machine_;
  const Workload& workload_;
  // They go one at a time, so that each counts the work of those before it.
  std::deque<Pending> large_;
  std::deque<Action> to_offload_;
  int32_t offloaded_ = 0;
  LruCache<std::string, std::shared_ptr<Entry>> cache_;
  uint64_t next_stage_key_ = 1;
  bool refining_ = false;
};

}  // namespace gpuyard::server
