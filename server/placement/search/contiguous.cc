#include "server/placement/search/contiguous.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <queue>
#include <utility>

#include "server/placement/search/list_scheduling.h"
#include "server/placement/search/timing.h"

namespace gpuyard::server::search {
namespace {

std::vector<double> ResultBytes(const Problem& problem) {
  std::vector<double> bytes(problem.tasks());
  for (const Edge& edge : problem.inputs.all)
    bytes[edge.task] = std::max(bytes[edge.task], edge.bytes);
  return bytes;
}

class LeanOrderer {
 public:
  explicit LeanOrderer(const Problem& problem)
      : problem_(problem),
        bytes_(ResultBytes(problem)),
        inputs_(problem.inputs),
        missing_(problem.tasks()),
        done_(problem.tasks()) {}

  std::vector<int32_t> Order() && {
    SortInputs();
    order_.reserve(problem_.tasks());
    std::vector<std::pair<int32_t, size_t>> path;  // Tasks, and how many inputs each has visited.
    for (int32_t output = 0; output < problem_.tasks(); ++output) {
      if (problem_.readers[output].empty()) path.emplace_back(output, 0);
      while (!path.empty()) {
        const auto [task, visited] = path.back();
        if (done_[task]) {
          path.pop_back();
        } else if (visited == inputs_[task].size()) {
          Run(task);
        } else {
          ++path.back().second;
          path.emplace_back(inputs_[task][visited].task, 0);
        }
      }
    }
    return std::move(order_);
  }

 private:
  // As registers are allotted for an expression: the input that needs most room beyond its own
  // result comes first. Those that are there from the start come last.
  void SortInputs() {
    std::vector<double> spare(problem_.tasks(), -1);
    for (int32_t task = 0; task < problem_.tasks(); ++task) {
      const std::span<Edge> inputs(inputs_.all.data() + inputs_.first[task], inputs_[task].size());
      if (inputs.empty()) continue;
      missing_[task] = static_cast<int32_t>(inputs.size());
      std::ranges::sort(
          inputs, {}, [&](const Edge& input) { return std::pair(-spare[input.task], input.task); });
      double held = 0;
      double peak = 0;
      for (const Edge& input : inputs) {
        held += bytes_[input.task];
        peak = std::max(peak, held + spare[input.task]);
      }
      spare[task] = std::max(peak - bytes_[task], held);
    }
  }

  // Readers that together are no larger than a result run at once, so that it can be freed.
  void Run(int32_t first) {
    for (due_.assign(1, first); !due_.empty();) {
      const int32_t task = due_.back();
      due_.pop_back();
      done_[task] = true;
      order_.push_back(task);
      const std::span<const Edge> readers = problem_.readers[task];
      for (const Edge& reader : readers) {
        if (--missing_[reader.task] == 0 &&
            bytes_[reader.task] * static_cast<double>(readers.size()) <= bytes_[task]) {
          due_.push_back(reader.task);
        }
      }
    }
  }

  const Problem& problem_;
  std::vector<double> bytes_;
  Edges inputs_;
  std::vector<int32_t> missing_;  // How many of each task's inputs are not done.
  std::vector<bool> done_;
  std::vector<int32_t> due_;
  std::vector<int32_t> order_;
};

// What a cut costs lies between these: the results that cross it may queue, or travel side by side.
enum class CutCost : uint8_t { kAllResults, kLargestResult };

// Dynamic programming over the devices in turn. Tasks that have no choice are left out of it.
class Splitter {
 public:
  Splitter(const Problem& problem, const std::vector<int32_t>& order, CutCost cut_cost)
      : problem_(problem),
        order_(order),
        fixed_loads_(Loads(problem, problem.only_device)),
        crossing_(order.size() + 1),
        best_(order.size() + 1) {
    best_[0].seconds = 0;
    MeasureCuts(cut_cost);
  }

  std::optional<std::vector<int32_t>> Split() && {
    const std::vector<int32_t> turns = Turns();
    std::vector<std::vector<int32_t>> run_starts;
    run_starts.reserve(turns.size());
    for (const int32_t device : turns) run_starts.push_back(AddRunOn(device));
    if (best_.back().seconds == kNever) return std::nullopt;
    std::vector<int32_t> devices(order_.size());
    auto end = static_cast<int32_t>(order_.size());
    for (size_t turn = turns.size(); turn-- > 0;) {
      for (const int32_t start = run_starts[turn][end]; end > start;) {
        devices[order_[--end]] = turns[turn];
      }
    }
    return devices;
  }

 private:
  // The best way so far to place the tasks before some cut.
  struct Prefix {
    double seconds = kNever;
    int32_t last_device = kNowhere;
  };

  bool IsFree(int32_t task) const { return problem_.only_device[task] == kNowhere; }

  void MeasureCuts(CutCost cut_cost) {
    const std::vector<double> bytes = ResultBytes(problem_);
    std::vector<bool> crosses(order_.size());
    std::priority_queue<std::pair<double, int32_t>> largest;
    double total = 0;
    for (size_t cut = order_.size(); cut-- > 0;) {
      const int32_t task = order_[cut];
      if (crosses[task]) total -= bytes[task];
      crosses[task] = false;
      for (const Edge& input : problem_.inputs[task]) {
        if (crosses[input.task] || !IsFree(input.task) || !IsFree(task)) continue;
        crosses[input.task] = true;
        total += bytes[input.task];
        largest.emplace(bytes[input.task], input.task);
      }
      while (!largest.empty() && !crosses[largest.top().second]) largest.pop();
      if (largest.empty()) continue;
      crossing_[cut] = cut_cost == CutCost::kAllResults ? total : largest.top().first;
    }
  }

  // The capped devices, quickest first, with the best uncapped one before and after each.
  std::vector<int32_t> Turns() const {
    std::vector<std::pair<int32_t, double>> drawbacks(problem_.devices);
    for (int32_t device = 0; device < problem_.devices; ++device) {
      auto& [refused, seconds] = drawbacks[device] = {0, problem_.ready[device]};
      for (int32_t task = 0; task < problem_.tasks(); ++task) {
        if (!IsFree(task)) continue;
        if (problem_.Allows(task, device)) {
          seconds += problem_.Seconds(task, device);
        } else {
          ++refused;
        }
      }
    }
    std::vector<int32_t> devices = problem_.preference;
    std::ranges::stable_sort(devices, {}, [&](int32_t device) { return drawbacks[device]; });
    const auto is_uncapped = [&](int32_t device) { return problem_.caps[device] == kNever; };
    const auto uncapped = std::ranges::find_if(devices, is_uncapped);
    std::vector<int32_t> turns;
    if (uncapped != devices.end()) turns.push_back(*uncapped);
    for (const int32_t device : devices) {
      if (is_uncapped(device)) continue;
      turns.push_back(device);
      if (uncapped != devices.end()) turns.push_back(*uncapped);
    }
    return turns;
  }

  // Lets each prefix end with a run on `device`. Returns, for each cut, where that run starts.
  std::vector<int32_t> AddRunOn(int32_t device) {
    // The starts that still fit, cheapest first. Their sums leave out what came before them.
    struct Start {
      int32_t cut;
      double seconds;
      double weight;
    };
    std::deque<Start> starts;
    std::vector<int32_t> chosen(best_.size());
    std::iota(chosen.begin(), chosen.end(), 0);
    const double room = problem_.caps[device] - fixed_loads_[device];
    double seconds = 0;
    double weight = 0;
    Prefix before = best_[0];
    for (int32_t cut = 0; cut < std::ssize(order_); ++cut) {
      if (before.seconds != kNever) {
        double entry = std::max(before.seconds, problem_.ready[device]) - seconds;
        if (cut > 0) entry += problem_.Delay(before.last_device, device, crossing_[cut]);
        while (!starts.empty() && starts.back().seconds >= entry) starts.pop_back();
        starts.push_back({cut, entry, weight});
      }
      const int32_t task = order_[cut];
      if (IsFree(task) && problem_.Allows(task, device)) {
        seconds += problem_.Seconds(task, device);
        weight += problem_.weights[task];
      } else if (IsFree(task)) {
        starts.clear();
      }
      while (!starts.empty() && weight - starts.front().weight > room) starts.pop_front();
      before = best_[cut + 1];
      if (starts.empty() || starts.front().seconds + seconds >= before.seconds) continue;
      best_[cut + 1] = {starts.front().seconds + seconds, device};
      chosen[cut + 1] = starts.front().cut;
    }
    return chosen;
  }

  const Problem& problem_;
  const std::vector<int32_t>& order_;
  std::vector<double> fixed_loads_;
  std::vector<double> crossing_;  // The bytes that cross each cut.
  std::vector<Prefix> best_;      // By cut.
};

}  // namespace

std::vector<int32_t> LeanOrder(const Problem& problem) { return LeanOrderer(problem).Order(); }

std::optional<Schedule> ContiguousSplit(const Problem& problem) {
  const std::vector<int32_t> order = LeanOrder(problem);
  Timer timer(problem);
  std::optional<Schedule> best;
  for (const CutCost cut_cost : {CutCost::kAllResults, CutCost::kLargestResult}) {
    const std::optional<std::vector<int32_t>> wishes = Splitter(problem, order, cut_cost).Split();
    if (!wishes.has_value()) break;
    std::optional<Schedule> schedule = ListSchedule(problem, {.order = order, .wishes = *wishes});
    if (!schedule.has_value()) continue;
    timer.Evaluate(*schedule);
    if (!best.has_value() || schedule->makespan < best->makespan) best = std::move(schedule);
  }
  return best;
}

std::optional<Schedule> Pipeline(const Problem& problem, std::span<const int32_t> devices,
                                 Balance balance) {
  const std::vector<int32_t> order = LeanOrder(problem);
  const auto cost = [&](int32_t task, int32_t device) {
    if (!problem.Allows(task, device)) return 0.0;
    return balance == Balance::kTime ? problem.Seconds(task, device) : problem.weights[task];
  };
  // Each device's share is in proportion to its speed.
  std::vector<double> totals(devices.size());
  double speed = 0;
  for (size_t i = 0; i < devices.size(); ++i) {
    for (const int32_t task : order) totals[i] += cost(task, devices[i]);
    if (totals[i] == 0) return std::nullopt;
    speed += 1 / totals[i];
  }
  std::vector<int32_t> wishes(order.size());
  size_t turn = 0;
  double taken = 0;
  for (const int32_t task : order) {
    if (turn + 1 < devices.size() && taken + cost(task, devices[turn]) / 2 > 1 / speed) {
      ++turn;
      taken = 0;
    }
    wishes[task] = devices[turn];
    taken += cost(task, devices[turn]);
  }
  std::optional<Schedule> schedule = ListSchedule(problem, {.order = order, .wishes = wishes});
  if (schedule.has_value()) Timer(problem).Evaluate(*schedule);
  return schedule;
}

std::optional<Schedule> Pack(const Problem& problem) {
  Schedule schedule{.devices = problem.only_device,
                    .order = RankOrder(problem, Direction::kForward)};
  std::vector<double> loads = Loads(problem, schedule.devices);
  std::vector<int32_t> heaviest = schedule.order;
  std::ranges::stable_sort(heaviest, std::greater(),
                           [&](int32_t task) { return problem.weights[task]; });
  for (const int32_t task : heaviest) {
    if (schedule.devices[task] != kNowhere) continue;
    double weight = 0;
    problem.ForGroup(task, [&](int32_t member) { weight += problem.weights[member]; });
    const auto room = [&](int32_t device) { return problem.caps[device] - loads[device]; };
    int32_t best = kNowhere;
    for (const int32_t device : problem.preference) {
      if (!problem.Allows(task, device) || room(device) < weight) continue;
      if (best == kNowhere || room(device) < room(best)) best = device;
    }
    if (best == kNowhere) return std::nullopt;
    loads[best] += weight;
    problem.ForGroup(task, [&](int32_t member) { schedule.devices[member] = best; });
  }
  return schedule;
}

}  // namespace gpuyard::server::search
