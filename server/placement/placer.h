// Puts a program to the search as a plain problem, and turns a schedule back into a device and a
// reason for each task.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/placement/candidates.h"
#include "server/placement/search/problem.h"

namespace gpuyard::server {

struct Decision {
  enum class Rule : uint8_t {
    kOnlyCandidate,
    kColocated,
    kEarliestFinish,
    kNextToData,   // It finishes first there, where more of its inputs' bytes are.
    kBestOverall,  // It would finish sooner on the runner-up.
    kTooFull,      // The runner-up could not hold it.
    kTooSmall,     // For a GPU.
    kNoGpu,
    kWithWeights,
    kWithConsumer,  // A source goes to the first task that reads it,
    kWhereItIs,     // or stays where it is if none does.
  };

  int32_t device = kNone;
  Rule rule = Rule::kOnlyCandidate;
  // The task that it was colocated with, or its consumer.
  int32_t related = kNone;
  // The next best device, if there was a choice.
  int32_t runner_up = kNone;
  // When it ends here and would there. For kTooSmall: what it takes, and what its copies would.
  double seconds = 0;
  double runner_up_seconds = 0;
  // Of its inputs that are here, or that it needs at once.
  int64_t bytes = 0;
};

enum class CopyOrder : uint8_t {
  kAhead,   // Large copies overlap kernels, and so cannot count on the places that those free.
  kInTurn,  // Every copy takes its turn among the kernels, which needs the least memory.
};

struct Assignment {
  // What the fastest placement needed of a memory that had less.
  struct Shortage {
    int32_t memory;
    int64_t needed_bytes;
  };

  std::vector<Decision> decisions;  // For each task.
  std::vector<int32_t> order;       // Each device runs its tasks in this order. No source is in it.
  CopyOrder copy_order = CopyOrder::kAhead;
  double finish_seconds = 0;
  bool had_choices = false;
  std::string no_gpu_cause;  // Why unpinned work got no GPU; empty if it could have one.
  Reach reach = Reach::kFree;
  std::optional<Shortage> shortage;  // If that is why the work was spread.
};

class Placer {
 public:
  Placer(const Program& program, const Constraints& constraints, const PlanOptions& options,
         const Machine& machine, const Situation& situation, Reach reach, Weights weights);

  // Its first tasks are the program's, and markers follow them. It has no caps until the caller
  // sets them. A task weighs its result and its share of the sources that it reads.
  search::Problem& problem() { return problem_; }

  // Times the schedule, if that is needed for its makespan or its reasons.
  Assignment Assign(search::Schedule schedule, CopyOrder copy_order) const;

 private:
  void AddLinks();
  void AddTasks();
  void AddDeliveries();
  void AddCarries(const PlanOptions::Loop& loop);
  int32_t PinnedDevice(const Task& task) const;

  void Decide(int32_t index, const search::Schedule& schedule, Decision& decision) const;
  int64_t BytesHeldFor(const Task& task, int32_t device, const search::Schedule& schedule) const;
  void PlaceSources(Assignment& assignment) const;

  const Program& program_;
  const Constraints& constraints_;
  const PlanOptions& options_;
  const Machine& machine_;
  Reach reach_;
  Candidates candidates_;
  search::Problem problem_;
};

}  // namespace gpuyard::server
