#include <numeric>
#include <utility>

#include "server/placement/search/refine.h"
#include "server/placement/search/timing.h"

namespace gpuyard::server::search {
namespace {

constexpr int kStepsPerRound = 32;
constexpr int kRoundsPerSort = 4;
constexpr double kStepWork = 150e-9;
// The last temperature over the first.
constexpr double kCooling = 0.02;
constexpr int32_t kLargestCluster = 32;
// Most steps start from a task on the critical path. The others make room for those.
constexpr double kShareOffCriticalPath = 0.2;

class Annealer {
 public:
  Annealer(const Problem& problem, Schedule start, const Refinement& refinement, Random& random)
      : problem_(problem),
        refinement_(refinement),
        random_(random),
        best_(start),
        now_(std::move(start)),
        timer_(problem),
        loads_(Loads(problem, now_.devices)),
        position_(problem.tasks()),
        start_(problem.tasks()),
        finish_(problem.tasks()),
        trial_finish_(problem.tasks()),
        tail_(problem.tasks()),
        queues_(problem.devices),
        is_moved_(problem.tasks()) {}

  Schedule Run() && {
    Adopt(Evaluate());
    best_score_ = score_;
    const double hottest = refinement_.heat * now_.makespan / static_cast<double>(critical_.size());
    for (int round = 0; best_.makespan > refinement_.good_enough; ++round) {
      const double progress = refinement_.Progress(work_);
      if (progress >= 1) break;
      if (round % kRoundsPerSort == 0) SortByTime();
      const double temperature = hottest * std::pow(kCooling, progress);
      for (int i = 0; i < kStepsPerRound && work_ < refinement_.seconds; ++i) Step(temperature);
    }
    return std::move(best_);
  }

 private:
  void Step(double temperature) {
    work_ += kStepWork;
    first_ = problem_.tasks();
    last_ = -1;
    shift_ = {0, 0};
    const double allowed = -temperature * std::log(1 - random_.Fraction());
    if (Propose() && MayEndBy(now_.makespan + allowed + refinement_.device_price)) {
      const double makespan = now_.makespan;
      const double score = Evaluate();
      if (score <= score_ + allowed) {
        Adopt(score);
        Forget();
        return;
      }
      now_.makespan = makespan;
    }
    for (const auto& [task, device] : moved_) SetDevice(task, device);
    Shift(shift_.second, shift_.first);
    Forget();
  }

  // Changes `now_`. Returns false if that changed nothing or broke a rule.
  bool Propose() {
    const int32_t seed = random_.Fraction() < kShareOffCriticalPath
                             ? random_.Below(problem_.tasks())
                             : critical_[random_.Below(critical_.size())];
    const int32_t from = now_.devices[seed];
    const double kind = random_.Fraction();
    if (kind < 0.25) {
      if (random_.Below(2) == 0) Move(seed, Destination(seed));
      ShiftAtRandom(seed);
    } else if (kind < 0.65) {
      MoveCluster(seed, Destination(seed));
    } else if (kind < 0.8) {
      // An exchange, with what runs there at about the same time.
      const int32_t to = Destination(seed);
      const int32_t other = NextOn(to, position_[seed] - random_.Below(2 * problem_.devices));
      MoveCluster(seed, to);
      if (other != kNowhere && !is_moved_[other]) MoveCluster(other, from);
    } else {
      MoveStretch(seed, Destination(seed));
    }
    work_ += Work::OfVisits(problem_, 8.0 * static_cast<double>(moved_.size()));
    return first_ <= last_ && std::ranges::equal(loads_, problem_.caps, std::less_equal());
  }

  // Half the time a neighbour's device, where that saves a copy.
  int32_t Destination(int32_t task) {
    const std::span<const Edge> edges =
        (random_.Below(2) == 0 ? problem_.inputs : problem_.readers)[task];
    const int32_t own = now_.devices[task];
    if (!edges.empty()) {
      const int32_t device = now_.devices[edges[random_.Below(edges.size())].task];
      if (device != own) return device;
    }
    return (own + 1 + random_.Below(problem_.devices - 1)) % problem_.devices;
  }

  // Grows from the seed over its device's tasks, along the heaviest edges first.
  void MoveCluster(int32_t seed, int32_t to) {
    const int32_t from = now_.devices[seed];
    const int32_t sides = random_.Below(3);
    frontier_.assign(1, {0, seed});
    for (int32_t left = random_.Size(kLargestCluster); left > 0 && !frontier_.empty();) {
      std::ranges::pop_heap(frontier_);
      const int32_t task = frontier_.back().second;
      frontier_.pop_back();
      if (!Move(task, to)) continue;
      --left;
      const auto reach = [&](std::span<const Edge> edges) {
        work_ += Work::OfVisits(problem_, 4.0 * static_cast<double>(edges.size()));
        for (const auto& [other, bytes] : edges) {
          if (now_.devices[other] != from) continue;
          frontier_.emplace_back((bytes + 1) * (1 + random_.Fraction()), other);
          std::ranges::push_heap(frontier_);
        }
      };
      if (sides != 0) reach(problem_.inputs[task]);
      if (sides != 1) reach(problem_.readers[task]);
    }
  }

  // Moves all that the seed's device runs in a stretch of the order, perhaps in exchange.
  void MoveStretch(int32_t seed, int32_t to) {
    const int32_t from = now_.devices[seed];
    const bool exchange = random_.Below(2) == 0;
    const int32_t step = random_.Below(2) == 0 ? 1 : -1;
    int32_t left = random_.Size(2 * problem_.tasks());
    for (int32_t at = position_[seed]; left-- > 0 && at >= 0 && at < problem_.tasks(); at += step) {
      const int32_t task = now_.order[at];
      if (now_.devices[task] == from) {
        Move(task, to);
      } else if (exchange && now_.devices[task] == to) {
        Move(task, from);
      }
      work_ += Work::OfVisits(problem_, 1);
    }
  }

  bool Move(int32_t task, int32_t to) {
    if (is_moved_[task] || !problem_.Allows(task, to)) return false;
    problem_.ForGroup(task, [&](int32_t member) {
      moved_.emplace_back(member, now_.devices[member]);
      is_moved_[member] = 1;
      SetDevice(member, to);
      Touch(position_[member]);
    });
    return true;
  }

  // To anywhere between its last input and its first reader.
  void ShiftAtRandom(int32_t task) {
    const int32_t at = position_[task];
    const int32_t reach = random_.Size(problem_.tasks());
    int32_t low = std::max(0, at - reach);
    int32_t high = std::min(problem_.tasks() - 1, at + reach);
    for (const Edge& input : problem_.inputs[task]) low = std::max(low, position_[input.task] + 1);
    for (const Edge& reader : problem_.readers[task])
      high = std::min(high, position_[reader.task] - 1);
    const int32_t to = low + random_.Below(high - low + 1);
    const auto passed = std::span(now_.order).subspan(std::min(at, to), std::abs(at - to) + 1);
    const auto shares_device = [&](int32_t other) {
      return other != task && now_.devices[other] == now_.devices[task];
    };
    if (std::ranges::none_of(passed, shares_device)) return;
    shift_ = {at, to};
    Shift(at, to);
    Touch(at);
    Touch(to);
  }

  void Shift(int32_t from, int32_t to) {
    const int32_t task = now_.order[from];
    const int32_t step = from < to ? 1 : -1;
    for (int32_t at = from; at != to; at += step)
      position_[now_.order[at] = now_.order[at + step]] = at;
    position_[now_.order[to] = task] = to;
  }

  void SetDevice(int32_t task, int32_t device) {
    loads_[now_.devices[task]] -= problem_.weights[task];
    loads_[now_.devices[task] = device] += problem_.weights[task];
  }

  void Touch(int32_t position) {
    first_ = std::min(first_, position);
    last_ = std::max(last_, position);
  }

  void Forget() {
    for (const auto& entry : moved_) is_moved_[entry.first] = 0;
    moved_.clear();
  }

  // As of the last Adopt(): the device's first task after a position, and its last before one.
  int32_t NextOn(int32_t device, int32_t position) const {
    const std::vector<int32_t>& queue = queues_[device];
    const auto next = std::ranges::lower_bound(queue, position, std::greater());
    return next == queue.begin() ? kNowhere : now_.order[next[-1]];
  }
  double FreeBefore(int32_t device, int32_t position) const {
    const std::vector<int32_t>& queue = queues_[device];
    const auto previous = std::ranges::upper_bound(queue, position, std::greater());
    return previous == queue.end() ? problem_.ready[device] : finish_[now_.order[*previous]];
  }

  // Times only the stretch of the order that changed, between the known finishes before it and the
  // known tails after it. That turns most steps down cheaply. It is exact if there are no lanes.
  bool MayEndBy(double limit) {
    limit *= 1 + 1e-12;
    free_.assign(problem_.devices, -1);
    for (int32_t at = first_; at <= last_; ++at) {
      const int32_t task = now_.order[at];
      const int32_t device = now_.devices[task];
      const std::span<const Edge> inputs = problem_.inputs[task];
      const std::span<const Edge> readers = problem_.readers[task];
      work_ += Work::OfVisits(problem_, static_cast<double>(2 + inputs.size() + readers.size()));
      double time = 0;
      for (const auto& [input, bytes] : inputs) {
        const double made = position_[input] < first_ ? finish_[input] : trial_finish_[input];
        time = std::max(time, made + problem_.Delay(now_.devices[input], device, bytes));
      }
      if (!problem_.is_marker[task]) {
        if (free_[device] < 0) free_[device] = FreeBefore(device, first_);
        time = free_[device] = std::max(time, free_[device]) + problem_.Seconds(task, device);
      }
      trial_finish_[task] = time;
      if (time > limit) return false;
      for (const auto& [reader, bytes] : readers) {
        if (position_[reader] > last_ &&
            time + problem_.Delay(device, now_.devices[reader], bytes) + tail_[reader] > limit) {
          return false;
        }
      }
    }
    for (int32_t device = 0; device < problem_.devices; ++device) {
      const int32_t next = free_[device] < 0 ? kNowhere : NextOn(device, last_);
      if (next != kNowhere && free_[device] + tail_[next] > limit) return false;
    }
    return true;
  }

  double Evaluate() {
    work_ += Work::OfEvaluation(problem_);
    timer_.Evaluate(now_);
    return Score(problem_, now_, refinement_.device_price);
  }

  // Makes the schedule that was just evaluated the one to step from.
  void Adopt(double score) {
    work_ += 1.5 * Work::OfEvaluation(problem_);
    score_ = score;
    if (score < best_score_) {
      best_score_ = score;
      best_ = now_;
    }
    for (std::vector<int32_t>& queue : queues_) queue.clear();
    critical_.clear();
    free_.assign(problem_.devices, 0);
    for (int32_t at = problem_.tasks(); at-- > 0;) {
      const int32_t task = now_.order[at];
      const int32_t device = now_.devices[task];
      double tail = 0;
      for (const auto& [reader, bytes] : problem_.readers[task]) {
        tail = std::max(tail, problem_.Delay(device, now_.devices[reader], bytes) + tail_[reader]);
      }
      if (!problem_.is_marker[task]) {
        tail = free_[device] = std::max(tail, free_[device]) + problem_.Seconds(task, device);
        queues_[device].push_back(at);
      }
      position_[task] = at;
      tail_[task] = tail;
      start_[task] = timer_.timeline().start(task);
      finish_[task] = timer_.timeline().finish(task);
      if (start_[task] + tail >= now_.makespan * (1 - 1e-9)) critical_.push_back(task);
    }
  }

  // A moved task keeps its place in the order, so the order should follow time. Any mix of earliest
  // and latest starts does, and leaves each device's own order as it is.
  void SortByTime() {
    work_ += 30e-9 * problem_.tasks();
    const double late = random_.Fraction();
    std::vector<double>& keys = trial_finish_;
    for (int32_t task = 0; task < problem_.tasks(); ++task) {
      keys[task] = (1 - late) * start_[task] - late * tail_[task];
    }
    std::ranges::stable_sort(now_.order, {}, [&](int32_t task) { return keys[task]; });
    Adopt(Evaluate());
  }

  const Problem& problem_;
  const Refinement& refinement_;
  Random& random_;
  double work_ = 0;
  Schedule best_;
  double best_score_ = 0;
  Schedule now_;
  double score_ = 0;
  Timer timer_;
  std::vector<double> loads_;

  // By task. A tail is the longest way from a task's start to the end.
  std::vector<int32_t> position_;
  std::vector<double> start_;
  std::vector<double> finish_;
  std::vector<double> trial_finish_;
  std::vector<double> tail_;
  std::vector<std::vector<int32_t>> queues_;  // Each device's positions, last first.
  std::vector<int32_t> critical_;
  std::vector<double> free_;  // By device.

  // The step on trial: the tasks with their old devices, and the stretch of the order that it
  // alters.
  std::vector<std::pair<int32_t, int32_t>> moved_;
  std::vector<uint8_t> is_moved_;
  std::pair<int32_t, int32_t> shift_;
  int32_t first_ = 0;
  int32_t last_ = 0;
  std::vector<std::pair<double, int32_t>> frontier_;
};

}  // namespace

Schedule Anneal(const Problem& problem, Schedule start, const Refinement& refinement,
                Random& random) {
  return Annealer(problem, std::move(start), refinement, random).Run();
}

}  // namespace gpuyard::server::search
