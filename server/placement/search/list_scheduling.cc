#include "server/placement/search/list_scheduling.h"

#include <algorithm>
#include <utility>

#include "server/placement/search/board.h"

namespace gpuyard::server::search {
namespace {

// The task at `step` of a walk that meets each task after all those that it waits for.
int32_t TaskAt(const Problem& problem, Direction direction, int32_t step) {
  return direction == Direction::kForward ? step : problem.tasks() - 1 - step;
}

Link AverageLink(const Problem& problem) {
  Link average;
  const double pairs = std::max(1, problem.devices * (problem.devices - 1));
  for (const Link& link : problem.links) {
    average.latency += link.latency;
    average.seconds_per_byte += link.seconds_per_byte;
  }
  return {average.latency / pairs, average.seconds_per_byte / pairs};
}

double AverageSeconds(const Problem& problem, int32_t task) {
  if (problem.only_device[task] != kNowhere)
    return problem.Seconds(task, problem.only_device[task]);
  double total = 0;
  int32_t allowed = 0;
  for (int32_t device = 0; device < problem.devices; ++device) {
    if (!problem.Allows(task, device)) continue;
    total += problem.Seconds(task, device);
    ++allowed;
  }
  return total / allowed;
}

class ListScheduler {
 public:
  ListScheduler(const Problem& problem, const ListPass& pass)
      : problem_(problem),
        pass_(pass),
        board_(problem, pass.direction),
        bound_(problem.only_device),
        loads_(Loads(problem, bound_)) {}

  std::optional<Schedule> Run() && {
    for (const int32_t task : pass_.order) {
      const Board::Opening opening =
          bound_[task] == kNowhere ? Choose(task) : OpeningOn(task, bound_[task]);
      if (opening.device == kNowhere) return std::nullopt;
      if (bound_[task] == kNowhere) {
        problem_.ForGroup(task, [&](int32_t member) {
          loads_[bound_[member] = opening.device] += problem_.weights[member];
        });
      }
      board_.Take(task, opening);
    }
    return board_.ToSchedule();
  }

 private:
  Board::Opening OpeningOn(int32_t task, int32_t device) {
    return board_.Find(task, device, board_.InputsAt(task, device));
  }

  Board::Opening Choose(int32_t task) {
    double weight = 0;
    problem_.ForGroup(task, [&](int32_t member) { weight += problem_.weights[member]; });
    const auto fits = [&](int32_t device) {
      return problem_.Allows(task, device) && loads_[device] + weight <= problem_.caps[device];
    };
    const int32_t wish = pass_.wishes.empty() ? kNowhere : pass_.wishes[task];
    if (wish != kNowhere && fits(wish)) return OpeningOn(task, wish);
    Board::Opening best;
    double least = kNever;
    for (const int32_t device : problem_.preference) {
      if (!fits(device)) continue;
      const double earliest = board_.InputsAt(task, device);
      double rest = Rest(task, device);
      if (pass_.direction == Direction::kBackward) rest += problem_.ready[device];
      if (earliest + problem_.Seconds(task, device) + rest >= least) continue;
      const Board::Opening opening = board_.Find(task, device, earliest);
      const double cost = GroupFinish(task, opening) + rest;
      if (cost >= least) continue;
      least = cost;
      best = opening;
    }
    return best;
  }

  // What is known to come after the task. With no lookahead, that is only the way to its markers.
  double Rest(int32_t task, int32_t device) const {
    if (!pass_.lookahead.empty()) return pass_.lookahead[problem_.Cell(task, device)];
    double rest = 0;
    for (const auto& [next, bytes] : problem_.After(pass_.direction)[task]) {
      if (!problem_.is_marker[next] || bound_[next] == kNowhere) continue;
      rest = std::max(rest, problem_.Delay(pass_.direction, device, bound_[next], bytes));
    }
    return rest;
  }

  // A group's first task chooses for all, so it counts their work and the inputs that they have so
  // far.
  double GroupFinish(int32_t task, const Board::Opening& opening) const {
    const Timeline& timeline = board_.timeline();
    double start = opening.start;
    double seconds = 0;
    problem_.ForGroup(task, [&](int32_t member) {
      seconds += problem_.Seconds(member, opening.device);
      if (member == task) return;
      for (const auto& [input, bytes] : problem_.Before(pass_.direction)[member]) {
        const int32_t from = bound_[input];
        if (from == kNowhere) continue;
        start = std::max(start, timeline.finish(input) +
                                    problem_.Delay(pass_.direction, from, opening.device, bytes));
      }
    });
    return start + seconds;
  }

  const Problem& problem_;
  const ListPass& pass_;
  Board board_;
  std::vector<int32_t> bound_;  // Each task's device, once that is settled.
  std::vector<double> loads_;
};

}  // namespace

std::vector<int32_t> RankOrder(const Problem& problem, Direction direction) {
  const Link link = AverageLink(problem);
  std::vector<double> ranks(problem.tasks());
  std::vector<int32_t> order(problem.tasks());
  for (int32_t step = problem.tasks(); step-- > 0;) {
    const int32_t task = order[step] = TaskAt(problem, direction, step);
    const int32_t fixed = problem.only_device[task];
    double rest = 0;
    for (const auto& [next, bytes] : problem.After(direction)[task]) {
      const bool together = fixed != kNowhere && fixed == problem.only_device[next];
      rest = std::max(rest, ranks[next] + (together ? 0 : link.Seconds(bytes)));
    }
    ranks[task] = AverageSeconds(problem, task) + rest;
  }
  // Stable, so that a task with no work of its own still follows its inputs.
  const auto sooner = [&](int32_t a, int32_t b) { return ranks[a] > ranks[b]; };
  if (!std::ranges::is_sorted(order, sooner)) std::ranges::stable_sort(order, sooner);
  return order;
}

std::vector<double> Lookahead(const Problem& problem, Direction direction) {
  std::vector<double> table(problem.seconds.size());
  std::vector<double> from_start(problem.devices);
  for (int32_t step = problem.tasks(); step-- > 0;) {
    const int32_t task = TaskAt(problem, direction, step);
    for (int32_t device = 0; device < problem.devices; ++device) {
      from_start[device] = problem.Seconds(task, device) + table[problem.Cell(task, device)];
    }
    const double least = std::ranges::min(from_start);
    for (const auto& [earlier, bytes] : problem.Before(direction)[task]) {
      for (int32_t device = 0; device < problem.devices; ++device) {
        double rest = from_start[device];
        for (int32_t other = 0; other < problem.devices && rest > least; ++other) {
          rest = std::min(rest, from_start[other] + problem.Delay(direction, device, other, bytes));
        }
        double& entry = table[problem.Cell(earlier, device)];
        entry = std::max(entry, rest);
      }
    }
  }
  return table;
}

double LowerBound(const Problem& problem, std::span<const double> lookahead) {
  double path = 0;
  double work = 0;
  for (int32_t task = 0; task < problem.tasks(); ++task) {
    double soonest = kNever;
    double quickest = kNever;
    for (int32_t device = 0; device < problem.devices; ++device) {
      const double seconds = problem.Seconds(task, device);
      const double ready = problem.is_marker[task] ? 0 : problem.ready[device];
      soonest = std::min(soonest, ready + seconds + lookahead[problem.Cell(task, device)]);
      quickest = std::min(quickest, seconds);
    }
    path = std::max(path, soonest);
    work += quickest;
  }
  return std::max(path, work / problem.devices);
}

std::optional<Schedule> ListSchedule(const Problem& problem, const ListPass& pass) {
  return ListScheduler(problem, pass).Run();
}

}  // namespace gpuyard::server::search
