// When a schedule's tasks run and its copies arrive.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "server/placement/search/problem.h"

namespace gpuyard::server::search {

// The tasks that have been timed so far, and the copies booked for them.
class Timeline {
 public:
  // Backward, copies wait for no lane.
  Timeline(const Problem& problem, Direction direction);

  void Clear();

  // When the task's inputs, which have all been recorded, could be on `device`.
  double InputsAt(int32_t task, int32_t device) {
    if (!queues_) return InputsWithoutQueuesAt(task, device);
    return InputsThroughLanesAt(task, device, /*keep=*/false);
  }
  // The same, and books the copies.
  double BringInputs(int32_t task, int32_t device) {
    if (!queues_) return InputsWithoutQueuesAt(task, device);
    return InputsThroughLanesAt(task, device, /*keep=*/true);
  }
  void Record(int32_t task, int32_t device, double start) {
    runs_[task] = {start, start + problem_.Seconds(task, device), device};
  }
  // Starts a result on its way to the host, if a reader on one of `devices` needs it there.
  void SendEarly(int32_t task, std::span<const int32_t> devices);

  // Keeps a device's lanes busy until `time` at least. Returns when both are free.
  double HoldLanes(int32_t device, double time);

  double start(int32_t task) const { return runs_[task].start; }
  double finish(int32_t task) const { return runs_[task].finish; }
  int32_t device(int32_t task) const { return runs_[task].device; }
  double copy_seconds() const { return copy_seconds_; }
  double moving_seconds() const { return moving_seconds_; }

 private:
  struct Run {
    double start = 0;
    double finish = 0;
    int32_t device = kNowhere;
  };

  double InputsWithoutQueuesAt(int32_t task, int32_t device) const {
    double latest = 0;
    for (const auto& [input, bytes] : before_[task]) {
      const Run& run = runs_[input];
      latest = std::max(latest, run.finish + problem_.Delay(direction_, run.device, device, bytes));
    }
    return latest;
  }
  double InputsThroughLanesAt(int32_t task, int32_t device, bool keep);
  bool PassesHost(int32_t from, int32_t to) const;
  double Copy(const Edge& result, int32_t to, bool keep);

  const Problem& problem_;
  Direction direction_;
  const Edges& before_;
  bool queues_;
  std::vector<Run> runs_;
  std::vector<double> arrivals_;   // By task and memory.
  std::vector<double> lane_free_;  // The lanes in, then the lanes out.
  std::vector<std::pair<double*, double>> undo_;
  double copy_seconds_ = 0;
  double moving_seconds_ = 0;
};

// Times whole schedules. Every prediction, and every comparison of schedules, comes from here.
class Timer {
 public:
  struct Alternative {
    int32_t device = kNowhere;
    double finish = kNever;
  };

  // With `copies_in_turn`, a device that has lanes copies between its tasks, not beside them.
  explicit Timer(const Problem& problem, bool copies_in_turn = false);

  void Evaluate(Schedule& schedule) { Replay(schedule, nullptr); }
  // Also returns, for each task, the other device on which it would finish soonest, if the tasks
  // before it stayed as they are.
  std::vector<Alternative> EvaluateWithAlternatives(Schedule& schedule);

  // Of the last schedule.
  const Timeline& timeline() const { return timeline_; }

 private:
  void Replay(Schedule& schedule, std::vector<Alternative>* alternatives);
  Alternative BestOther(int32_t task, int32_t chosen);

  const Problem& problem_;
  bool in_turn_;
  Timeline timeline_;
  std::vector<double> device_free_;
  std::vector<int32_t> last_markers_;
};

// What the search minimises: the makespan, plus `device_price` for each device that has work, plus
// a little for copies, so that none is made for nothing.
double Score(const Problem& problem, const Schedule& schedule, double device_price);

}  // namespace gpuyard::server::search
