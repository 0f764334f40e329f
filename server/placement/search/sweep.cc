#include <utility>

#include "server/placement/search/board.h"
#include "server/placement/search/refine.h"

namespace gpuyard::server::search {
namespace {

class Sweeper {
 public:
  Sweeper(const Problem& problem, Schedule start, Random& random)
      : problem_(problem),
        random_(random),
        best_(std::move(start)),
        timer_(problem),
        forward_(problem, Direction::kForward),
        backward_(problem, Direction::kBackward),
        loads_(Loads(problem, best_.devices)),
        behind_(problem.tasks()) {}

  Schedule Run(const Refinement& refinement) && {
    for (const int32_t task : best_.order) {
      const int32_t device = best_.devices[task];
      forward_.Take(task, forward_.Find(task, device, forward_.InputsAt(task, device)));
    }
    const double step = TypicalSeconds();
    double best_score = Score(problem_, best_, refinement.device_price);
    const double round = Work::OfSweepRound(problem_);
    for (double work = round; best_.makespan > refinement.good_enough; work += round) {
      const double progress = refinement.Progress(work);
      if (progress > 1) break;
      noise_ = refinement.heat * step * (1 - progress) * (1 - progress);
      Pass(Direction::kBackward, forward_, backward_);
      const double makespan = Pass(Direction::kForward, backward_, forward_);
      // With lanes, a pass only estimates the makespan.
      if (makespan >= best_.makespan && !problem_.lanes.has_value()) continue;
      Schedule schedule = forward_.ToSchedule();
      timer_.Evaluate(schedule);
      const double score = Score(problem_, schedule, refinement.device_price);
      if (score >= best_score) continue;
      best_score = score;
      best_ = std::move(schedule);
    }
    return std::move(best_);
  }

 private:
  double TypicalSeconds() const {
    double total = 0;
    for (const int32_t task : best_.order) total += problem_.Seconds(task, best_.devices[task]);
    return total / problem_.tasks();
  }

  // A task's finish in the pass before is its way to go in this one. Returns the makespan.
  double Pass(Direction direction, Board& before, Board& board) {
    before.OrderFromTheEnd(order_);
    const Timeline& tails = before.timeline();
    pending_ = problem_.ready;
    if (direction == Direction::kForward) std::ranges::fill(pending_, 0);
    for (auto task = order_.rbegin(); task != order_.rend(); ++task) {
      if (problem_.is_marker[*task]) continue;
      behind_[*task] = std::exchange(pending_[tails.device(*task)], tails.finish(*task));
    }
    board.Clear();
    double makespan = 0;
    for (const int32_t task : order_) {
      const int32_t old = tails.device(task);
      if (!problem_.is_marker[task]) pending_[old] = behind_[task];
      const bool stays =
          problem_.only_device[task] != kNowhere || problem_.next_in_group[task] != task;
      const Board::Opening opening = stays ? board.Find(task, old, board.InputsAt(task, old))
                                           : Choose(direction, task, tails, board);
      loads_[old] -= problem_.weights[task];
      loads_[opening.device] += problem_.weights[task];
      board.Take(task, opening);
      makespan = std::max(makespan, board.timeline().finish(task));
    }
    return makespan;
  }

  Board::Opening Choose(Direction direction, int32_t task, const Timeline& tails, Board& board) {
    const int32_t old = tails.device(task);
    Board::Opening best;
    double shortest = kNever;
    for (int32_t i = 0; i < problem_.devices; ++i) {
      // Its own device first: it wins ties, and its path rules most others out early.
      const int32_t device = old + i - (old + i < problem_.devices ? 0 : problem_.devices);
      if (i > 0 && loads_[device] + problem_.weights[task] > problem_.caps[device]) continue;
      const double own = problem_.Seconds(task, device) + noise_ * random_.Fraction();
      if (own >= shortest) continue;
      double rest = 0;
      for (const auto& [next, bytes] : problem_.After(direction)[task]) {
        rest = std::max(rest, tails.finish(next) +
                                  problem_.Delay(direction, device, tails.device(next), bytes));
      }
      const double earliest = board.InputsAt(task, device);
      if (earliest + own + rest >= shortest) continue;
      const Board::Opening opening = board.Find(task, device, earliest);
      // In a gap, it holds up none of the device's other tasks.
      const double path =
          opening.start + own + (opening.last ? std::max(rest, pending_[device]) : rest);
      if (path >= shortest) continue;
      shortest = path;
      best = opening;
    }
    return best;
  }

  const Problem& problem_;
  Random& random_;
  Schedule best_;
  Timer timer_;
  Board forward_;
  Board backward_;
  std::vector<double> loads_;
  double noise_ = 0;
  std::vector<int32_t> order_;
  std::vector<double> pending_;  // By device: the way to go of its next task.
  std::vector<double> behind_;   // By task: the way to go of the next on its device.
};

}  // namespace

Schedule Sweep(const Problem& problem, Schedule start, const Refinement& refinement,
               Random& random) {
  return Sweeper(problem, std::move(start), random).Run(refinement);
}

}  // namespace gpuyard::server::search
