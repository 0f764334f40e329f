#include "server/placement/placer.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace gpuyard::server {
namespace {

// A job that repeats brings its inputs to a device once. Plans do not know how often it repeats.
constexpr double kTypicalIterations = 16;
constexpr double kNever = std::numeric_limits<double>::infinity();

class Placer {
 public:
  Placer(const Program& program, const Constraints& constraints, const PlanOptions& options,
         const Machine& machine, const Situation& situation)
      : tasks_(program.tasks),
        constraints_(constraints),
        options_(options),
        machine_(machine),
        occupied_(situation.occupied),
        device_free_(situation.backlog),
        upload_free_(machine.capacity.size()),
        ready_(tasks_.size() * machine.capacity.size(), kNever),
        home_(tasks_.size(), kNone),
        returned_(tasks_.size()),
        group_leader_(program.graph->nodes.size(), kNone) {
    device_free_.resize(machine.devices.size());
    for (int32_t i = 0; i < std::ssize(machine.devices); ++i) {
      if (machine.devices[i].fault.empty())
        (machine.devices[i].is_gpu ? gpus_ : cpus_).push_back(i);
    }
    for (size_t i = 0; i < program.outputs.size(); ++i) {
      if (options.deliveries[i] != PlanOptions::Delivery::kKept && !options.loop.has_value()) {
        returned_[program.outputs[i]] = true;
      }
    }
  }

  Assignment PlaceAll() && {
    result_.decisions.resize(tasks_.size());
    for (int32_t task = 0; task < std::ssize(tasks_); ++task) {
      if (tasks_[task].kind != Task::Kind::kSource) {
        result_.order.push_back(task);
        continue;
      }
      home_[task] = HomeOf(tasks_[task], options_, machine_);
      Ready(task, machine_.MemoryOf(home_[task])) = 0;
    }
    MeasureRemainingWork();
    // Stable, so that a task with no work of its own still follows its inputs.
    std::ranges::stable_sort(result_.order, std::greater(),
                             [&](int32_t task) { return remaining_seconds_[task]; });
    for (const int32_t task : result_.order) PlaceTask(task);
    PlaceSources();
    return std::move(result_);
  }

 private:
  // When a task's result is in a memory.
  double& Ready(int32_t task, int32_t memory) {
    return ready_[task * machine_.capacity.size() + memory];
  }

  // The longest path from each task to an output, in seconds on the CPU.
  void MeasureRemainingWork() {
    remaining_seconds_.assign(tasks_.size(), 0);
    group_seconds_.assign(group_leader_.size(), 0);
    group_largest_.assign(group_leader_.size(), kNone);
    for (auto task = static_cast<int32_t>(tasks_.size()); task-- > 0;) {
      const double seconds = TaskSeconds(tasks_[task], machine_.devices[machine_.first_cpu()]);
      remaining_seconds_[task] += seconds;
      group_seconds_[tasks_[task].group] += seconds;
      int32_t& largest = group_largest_[tasks_[task].group];
      if (largest == kNone || tasks_[task].traffic_bytes >= tasks_[largest].traffic_bytes)
        largest = task;
      for (const int32_t input : tasks_[task].inputs) {
        remaining_seconds_[input] = std::max(remaining_seconds_[input], remaining_seconds_[task]);
      }
    }
  }

  // The share of a copy of this result that one run of the graph pays for.
  double CopyShare(int32_t task) const {
    const bool once = options_.loop.has_value() && tasks_[task].kind == Task::Kind::kSource &&
                      machine_.MemoryOf(home_[task]) == kHostMemory;
    return once ? 1 / kTypicalIterations : 1;
  }

  // Whether the CPU could finish all that follows from this task, or is colocated with it, in the
  // time that its copies would take.
  bool TooSmallForGpu(int32_t task) const {
    int64_t input_bytes = 0;
    for (const int32_t input : tasks_[task].inputs) {
      if (machine_.MemoryOf(home_[input]) != kHostMemory) return false;
      input_bytes +=
          static_cast<int64_t>(CopyShare(input) * static_cast<double>(tasks_[input].bytes));
    }
    const int32_t gpu = machine_.MemoryOf(gpus_.front());
    return std::max(remaining_seconds_[task], group_seconds_[tasks_[task].group]) <=
           CopySeconds(machine_, kHostMemory, gpu, input_bytes) +
               CopySeconds(machine_, gpu, kHostMemory, tasks_[task].bytes);
  }

  // Fills `candidates_`, and returns the rule to cite if one of them is a CPU, or the only one.
  Decision::Rule FindCandidates(int32_t task) {
    const int32_t group = tasks_[task].group;
    candidates_ = constraints_.Of(group).devices;
    if (group_leader_[group] != kNone && candidates_.size() != 1) {
      candidates_ = {result_.decisions[group_leader_[group]].device};
      return Decision::Rule::kColocated;
    }
    if (!candidates_.empty()) return Decision::Rule::kOnlyCandidate;
    if (gpus_.empty()) {
      candidates_ = cpus_;
      return Decision::Rule::kNoGpu;
    }
    if (TooSmallForGpu(task)) candidates_ = cpus_;
    candidates_.insert(candidates_.end(), gpus_.begin(), gpus_.end());
    return Decision::Rule::kTooSmall;
  }

  // Leaves out the candidates that could not hold even this task, unless that is all of them.
  void DropTooSmallMemories(int32_t task) {
    int64_t bytes = tasks_[task].bytes;
    const std::vector<int32_t>& inputs = tasks_[task].inputs;
    for (auto input = inputs.begin(); input != inputs.end(); ++input) {
      if (std::find(inputs.begin(), input, *input) == input) bytes += tasks_[*input].bytes;
    }
    const auto too_small = [&](int32_t device) {
      const int32_t memory = machine_.MemoryOf(device);
      return machine_.capacity[memory] - (occupied_.empty() ? 0 : occupied_[memory]) < bytes;
    };
    if (!std::ranges::all_of(candidates_, too_small)) std::erase_if(candidates_, too_small);
  }

  // When the task would end on `device`, counting the inputs that have been placed. With `commit`,
  // its copies are booked.
  double FinishOn(int32_t task, int32_t device, bool commit) {
    const int32_t memory = machine_.MemoryOf(device);
    double link_free = upload_free_[memory];
    double start = device_free_[device];
    for (const int32_t input : tasks_[task].inputs) {
      if (home_[input] == kNone) continue;
      double arrival = Ready(input, memory);
      if (arrival == kNever) {
        const auto copy = [&](int32_t from, int32_t to) {
          return CopyShare(input) * CopySeconds(machine_, from, to, tasks_[input].bytes);
        };
        const int32_t home = machine_.MemoryOf(home_[input]);
        const double on_host =
            std::min(Ready(input, kHostMemory), Ready(input, home) + copy(home, kHostMemory));
        arrival = on_host;
        if (memory != kHostMemory)
          arrival = link_free = std::max(on_host, link_free) + copy(kHostMemory, memory);
        if (commit) {
          Ready(input, kHostMemory) = on_host;
          Ready(input, memory) = arrival;
        }
      } else if (memory == kHostMemory && home_[input] != device &&
                 tasks_[input].kind != Task::Kind::kSource) {
        arrival += kHandOverSeconds;
      }
      start = std::max(start, arrival);
    }
    if (commit) upload_free_[memory] = link_free;
    return start + TaskSeconds(tasks_[task], machine_.devices[device]);
  }

  double ReturnSeconds(int32_t task, int32_t device) const {
    if (!returned_[task]) return 0;
    return CopySeconds(machine_, machine_.MemoryOf(device), kHostMemory, tasks_[task].bytes);
  }

  // A group's first task chooses for all, so it also asks when the largest could end.
  double GroupFinishOn(int32_t task, int32_t device) {
    const double own = FinishOn(task, device, false) + ReturnSeconds(task, device);
    const int32_t largest = group_largest_[tasks_[task].group];
    if (largest == task || candidates_.size() == 1) return own;
    return std::max(own, FinishOn(largest, device, false));
  }

  void PlaceTask(int32_t task) {
    Decision& decision = result_.decisions[task];
    const Decision::Rule rule = FindCandidates(task);
    if (candidates_.size() > 1) DropTooSmallMemories(task);
    result_.had_choices = result_.had_choices || candidates_.size() > 1;
    decision.finish_seconds = decision.runner_up_seconds = kNever;
    for (const int32_t device : candidates_) {
      const double finish = GroupFinishOn(task, device);
      if (finish < decision.finish_seconds) {
        decision.runner_up = std::exchange(decision.device, device);
        decision.runner_up_seconds = std::exchange(decision.finish_seconds, finish);
      } else if (finish < decision.runner_up_seconds) {
        decision.runner_up = device;
        decision.runner_up_seconds = finish;
      }
    }
    const int32_t device = decision.device;
    const bool on_cpu = !machine_.devices[device].is_gpu;
    if (rule == Decision::Rule::kColocated || (rule != Decision::Rule::kOnlyCandidate && on_cpu)) {
      decision.rule = rule;
    } else if (candidates_.size() > 1) {
      decision.rule = Decision::Rule::kEarliestFinish;
    }

    int32_t& leader = group_leader_[tasks_[task].group];
    decision.related = leader;
    if (leader == kNone) leader = task;
    home_[task] = device;
    Ready(task, machine_.MemoryOf(device)) = device_free_[device] = FinishOn(task, device, true);
    result_.finish_seconds = std::max(result_.finish_seconds, decision.finish_seconds);
  }

  // Sources come last, so that they can follow the tasks that read them.
  void PlaceSources() {
    for (const int32_t task : result_.order) {
      for (const int32_t input : tasks_[task].inputs) PlaceSource(input, task);
    }
    for (int32_t task = 0; task < std::ssize(tasks_); ++task) PlaceSource(task, kNone);
  }

  void PlaceSource(int32_t source, int32_t consumer) {
    Decision& decision = result_.decisions[source];
    if (decision.device != kNone) return;
    const int32_t group = tasks_[source].group;
    const std::vector<int32_t>& allowed = constraints_.Of(group).devices;
    const auto allows = [&](int32_t device) {
      return allowed.empty() || std::ranges::binary_search(allowed, device);
    };
    int32_t& leader = group_leader_[group];
    if (allowed.size() == 1) {
      decision = {allowed[0]};
    } else if (leader != kNone) {
      decision = {result_.decisions[leader].device, Decision::Rule::kColocated, leader};
    } else if (consumer != kNone && allows(result_.decisions[consumer].device)) {
      decision = {result_.decisions[consumer].device, Decision::Rule::kWithConsumer, consumer};
    } else if (allows(home_[source])) {
      decision = {home_[source], Decision::Rule::kWhereItIs};
    } else {
      candidates_ = allowed;
      DropTooSmallMemories(source);
      const int32_t idlest =
          std::ranges::min(candidates_, {}, [&](int32_t device) { return device_free_[device]; });
      decision = {idlest, Decision::Rule::kEarliestFinish};
      decision.finish_seconds = device_free_[idlest] +=
          kHandOverSeconds + CopySeconds(machine_, machine_.MemoryOf(home_[source]),
                                         machine_.MemoryOf(idlest), tasks_[source].bytes);
      result_.had_choices = true;
    }
    if (leader == kNone) leader = source;
  }

  const std::vector<Task>& tasks_;
  const Constraints& constraints_;
  const PlanOptions& options_;
  const Machine& machine_;
  const std::vector<int64_t>& occupied_;
  std::vector<int32_t> gpus_;  // The usable ones.
  std::vector<int32_t> cpus_;

  std::vector<double> device_free_;
  std::vector<double> upload_free_;  // By memory.
  std::vector<double> ready_;
  std::vector<int32_t> home_;  // The device that made each result, or held it first.
  std::vector<bool> returned_;
  std::vector<double> remaining_seconds_;
  std::vector<double> group_seconds_;
  std::vector<int32_t> group_leader_;  // The first task placed of each colocation group.
  std::vector<int32_t> group_largest_;
  std::vector<int32_t> candidates_;
  Assignment result_;
};

}  // namespace

Assignment Place(const Program& program, const Constraints& constraints, const PlanOptions& options,
                 const Machine& machine, const Situation& situation) {
  return Placer(program, constraints, options, machine, situation).PlaceAll();
}

int32_t HomeOf(const Task& source, const PlanOptions& options, const Machine& machine) {
  const int32_t device = source.feed == kNone ? kNone : options.feed_devices[source.feed];
  return device == kNone ? machine.first_cpu() : device;
}

}  // namespace gpuyard::server
