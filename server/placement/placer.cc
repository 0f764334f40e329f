#include "server/placement/placer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "server/placement/search/timing.h"

namespace gpuyard::server {
namespace {

// One more device must save this share of the run time. Other jobs could have used it.
constexpr double kNegligibleShare = 0.01;

bool IsSource(const Task& task) { return task.kind == Task::Kind::kSource; }

}  // namespace

Placer::Placer(const Program& program, const Constraints& constraints, const PlanOptions& options,
               const Machine& machine, const Situation& situation, Reach reach, Weights weights)
    : program_(program),
      constraints_(constraints),
      options_(options),
      machine_(machine),
      reach_(reach),
      candidates_(program, constraints, options, machine, situation, reach, weights),
      problem_(static_cast<int32_t>(machine.devices.size())) {
  problem_.ready = situation.backlog;
  problem_.ready.resize(problem_.devices);
  problem_.negligible_share = kNegligibleShare;
  problem_.Reserve(program.tasks.size() + program.outputs.size());
  AddLinks();
  AddTasks();
  if (options.loop.has_value()) AddCarries(*options.loop);
  AddDeliveries();
  problem_.Seal();
}

void Placer::AddLinks() {
  // The search takes a copy's time to be a straight line in its size.
  constexpr int64_t kSampleBytes = int64_t{1} << 30;
  constexpr double kUsualStageSeconds = 10e-3;
  search::Lanes lanes{machine_.first_cpu(), std::vector<bool>(problem_.links.size())};
  for (int32_t source = 0; source < problem_.devices; ++source) {
    for (int32_t destination = 0; destination < problem_.devices; ++destination) {
      if (source == destination) continue;
      const size_t cell = problem_.Cell(source, destination);
      const int32_t from = machine_.MemoryOf(source);
      const int32_t to = machine_.MemoryOf(destination);
      const double latency = CopySeconds(machine_, from, to, 0);
      problem_.links[cell] = {
          from == to ? kHandOverSeconds : latency,
          (CopySeconds(machine_, from, to, kSampleBytes) - latency) / kSampleBytes};
      // Jobs take turns, so each hand-over to a busy device waits for a stage of another job.
      if (machine_.devices[source].is_gpu == machine_.devices[destination].is_gpu &&
          problem_.ready[destination] >= kUsualStageSeconds) {
        problem_.links[cell].latency += kUsualStageSeconds;
      }
      lanes.direct[cell] = machine_.CopiesDirectly(from, to);
    }
  }
  problem_.lanes = std::move(lanes);
}

void Placer::AddTasks() {
  const std::vector<Task>& tasks = program_.tasks;
  std::vector<int32_t> readers(tasks.size());
  for (const Task& task : tasks) {
    for (const int32_t input : task.inputs) ++readers[input];
  }
  std::vector<double> seconds(problem_.devices);
  for (int32_t index = 0; index < std::ssize(tasks); ++index) {
    const Task& task = tasks[index];
    if (IsSource(task)) {
      problem_.AddMarker(HomeOf(task, options_, machine_));
      continue;
    }
    const Candidates::Group& group = candidates_.group(task.group);
    const int32_t only = task.kind == Task::Kind::kResult ? machine_.first_cpu() : task.device;
    const bool fixed = only != kNone;
    const auto* call = task.kind == Task::Kind::kCall ? &options_.calls[task.index] : nullptr;
    int64_t weight = task.kind == Task::Kind::kView ? 0 : task.bytes;
    std::ranges::fill(seconds, search::kNever);
    for (const int32_t device :
         fixed ? std::span(&only, 1) : std::span(candidates_.DevicesOf(group))) {
      seconds[device] =
          call != nullptr ? call->SecondsOn(device) : TaskSeconds(task, machine_.devices[device]);
      if (call != nullptr) weight = std::max(weight, call->BytesOn(device));
    }
    problem_.AddTask(seconds, static_cast<double>(weight));
    if (!fixed && group.leader != index) problem_.Colocate(index, group.leader);
    for (const int32_t input : task.inputs) {
      double bytes = static_cast<double>(tasks[input].bytes);
      if (IsSource(tasks[input])) {
        problem_.weights[index] += std::ceil(bytes / readers[input]);
        bytes *= CopyShare(options_);
      }
      problem_.AddInput(input, bytes);
    }
  }
}

// What is carried into a source must reach its readers in each iteration.
void Placer::AddCarries(const PlanOptions::Loop& loop) {
  std::vector<int32_t> carried_from(program_.tasks.size(), kNone);
  for (const auto& [output, feed] : loop.carries) {
    const int32_t source = program_.fates[program_.graph->feeds[feed].node].task;
    if (source != kNone) carried_from[source] = program_.outputs[output];
  }
  for (int32_t reader = 0; reader < std::ssize(program_.tasks); ++reader) {
    for (const int32_t input : program_.tasks[reader].inputs) {
      if (carried_from[input] == kNone) continue;
      problem_.AddMarkerBeside(reader);
      problem_.AddInput(carried_from[input], static_cast<double>(program_.tasks[input].bytes));
    }
  }
}

// Sources go to the devices that their pins or groups give them, and outputs to the host.
void Placer::AddDeliveries() {
  const auto deliver = [&](int32_t task) {
    problem_.AddInput(task, CopyShare(options_) * static_cast<double>(program_.tasks[task].bytes));
  };
  for (int32_t index = 0; index < std::ssize(program_.tasks) && options_.calls.empty(); ++index) {
    const Task& task = program_.tasks[index];
    if (!IsSource(task)) continue;
    const int32_t pinned = PinnedDevice(task);
    const int32_t leader = candidates_.group(task.group).leader;
    if (pinned != kNone) {
      if (machine_.MemoryOf(pinned) == machine_.MemoryOf(HomeOf(task, options_, machine_)))
        continue;
      problem_.AddMarker(pinned);
      deliver(index);
    } else if (leader != kNone) {
      problem_.AddMarkerBeside(leader);
      deliver(index);
    }
  }
  for (size_t i = 0; i < program_.outputs.size(); ++i) {
    if (options_.deliveries[i] == PlanOptions::Delivery::kKept) continue;
    // An output waits for no turn, so one that only CPUs can make is delivered where it is.
    const int32_t output = program_.outputs[i];
    bool stays_on_host = !problem_.is_marker[output];
    for (int32_t gpu = 0; gpu < machine_.first_cpu(); ++gpu) {
      stays_on_host = stays_on_host && !problem_.Allows(output, gpu);
    }
    if (stays_on_host && machine_.first_cpu() + 1 < problem_.devices) continue;
    problem_.AddMarker(machine_.first_cpu());
    deliver(program_.outputs[i]);
  }
}

int32_t Placer::PinnedDevice(const Task& task) const {
  const std::vector<int32_t>& allowed = constraints_.Of(task.group).devices;
  return task.device == kNone && allowed.size() == 1 ? allowed[0] : task.device;
}

Assignment Placer::Assign(search::Schedule schedule, CopyOrder copy_order) const {
  Assignment assignment{.decisions = std::vector<Decision>(program_.tasks.size()),
                        .copy_order = copy_order,
                        .had_choices = candidates_.had_choices(),
                        .no_gpu_cause = candidates_.no_gpu_cause(),
                        .reach = reach_};
  const bool in_turn = copy_order == CopyOrder::kInTurn;
  if (problem_.free_tasks > 0 || in_turn || schedule.makespan == search::kNever) {
    search::Timer timer(problem_, in_turn);
    const auto alternatives = timer.EvaluateWithAlternatives(schedule);
    for (int32_t task = 0; task < std::ssize(program_.tasks); ++task) {
      if (alternatives[task].device == search::kNowhere) continue;
      assignment.decisions[task] = {.runner_up = alternatives[task].device,
                                    .seconds = timer.timeline().finish(task),
                                    .runner_up_seconds = alternatives[task].finish};
    }
  }
  assignment.finish_seconds = schedule.makespan;
  assignment.order.reserve(program_.tasks.size());
  for (const int32_t task : schedule.order) {
    if (problem_.is_marker[task]) continue;
    assignment.order.push_back(task);
    const Task& it = program_.tasks[task];
    if (it.kind == Task::Kind::kResult) {
      // It is made on the host, but is said to be where its model is, and is kept there.
      assignment.decisions[task] = assignment.decisions[it.inputs[0]];
    } else {
      Decide(task, schedule, assignment.decisions[task]);
    }
  }
  PlaceSources(assignment);
  return assignment;
}

// `decision` comes with its runner-up and their times.
void Placer::Decide(int32_t index, const search::Schedule& schedule, Decision& decision) const {
  const Task& task = program_.tasks[index];
  const int32_t device = decision.device = schedule.devices[index];
  if (PinnedDevice(task) != kNone) return;
  const Candidates::Group& group = candidates_.group(task.group);
  const bool unpinned_on_cpu =
      !machine_.devices[device].is_gpu && constraints_.Of(task.group).devices.empty();
  if (group.leader != index) {
    decision = {device, Decision::Rule::kColocated, group.leader};
  } else if (group.with_weights) {
    decision = {device, Decision::Rule::kWithWeights};
  } else if (unpinned_on_cpu && !candidates_.no_gpu_cause().empty()) {
    decision.rule = Decision::Rule::kNoGpu;
  } else if (unpinned_on_cpu) {
    decision = {device, Decision::Rule::kTooSmall,       kNone,
                kNone,  problem_.Seconds(index, device), group.copy_seconds};
  } else if (decision.runner_up == kNone) {
    if (group.too_full == kNone) return;
    decision = {device, Decision::Rule::kTooFull, kNone, group.too_full, 0, 0, group.needed_bytes};
  } else if (decision.runner_up_seconds < decision.seconds) {
    decision.rule = Decision::Rule::kBestOverall;
  } else {
    decision.bytes = BytesHeldFor(task, device, schedule);
    const bool follows = decision.bytes > BytesHeldFor(task, decision.runner_up, schedule) &&
                         decision.seconds < decision.runner_up_seconds;
    decision.rule = follows ? Decision::Rule::kNextToData : Decision::Rule::kEarliestFinish;
  }
}

// Of the task's inputs that are made in the device's memory, or are there from the start.
int64_t Placer::BytesHeldFor(const Task& task, int32_t device,
                             const search::Schedule& schedule) const {
  const auto is_here = [&](int32_t input) {
    return machine_.MemoryOf(schedule.devices[input]) == machine_.MemoryOf(device);
  };
  return DistinctInputBytes(program_, task, is_here);
}

// Sources come last, so that they can follow the tasks that read them.
void Placer::PlaceSources(Assignment& assignment) const {
  std::vector<Decision>& decisions = assignment.decisions;
  std::vector<int32_t> first_of_group(constraints_.of_group.size(), kNone);
  std::vector<double> busy_until = problem_.ready;
  const auto place = [&](int32_t source, int32_t consumer) {
    const Task& task = program_.tasks[source];
    const std::vector<int32_t>& allowed = constraints_.Of(task.group).devices;
    const auto allows = [&](int32_t device) {
      return allowed.empty() || std::ranges::binary_search(allowed, device);
    };
    if (PinnedDevice(task) != kNone) return Decision{PinnedDevice(task)};
    int32_t leader = candidates_.group(task.group).leader;
    if (leader == kNone) leader = first_of_group[task.group];
    if (leader != kNone)
      return Decision{decisions[leader].device, Decision::Rule::kColocated, leader};
    first_of_group[task.group] = source;
    if (consumer != kNone && allows(decisions[consumer].device)) {
      return Decision{decisions[consumer].device, Decision::Rule::kWithConsumer, consumer};
    }
    const int32_t home = HomeOf(task, options_, machine_);
    if (allows(home)) return Decision{home, Decision::Rule::kWhereItIs};
    const int32_t idlest = std::ranges::min(candidates_.ForSource(task), {},
                                            [&](int32_t device) { return busy_until[device]; });
    busy_until[idlest] += problem_.Delay(home, idlest, static_cast<double>(task.bytes));
    assignment.had_choices = true;
    assignment.finish_seconds = std::max(assignment.finish_seconds, busy_until[idlest]);
    return Decision{idlest, Decision::Rule::kEarliestFinish, kNone, kNone, busy_until[idlest]};
  };
  for (const int32_t task : assignment.order) {
    for (const int32_t input : program_.tasks[task].inputs) {
      if (decisions[input].device == kNone) decisions[input] = place(input, task);
    }
  }
  for (int32_t task = 0; task < std::ssize(decisions); ++task) {
    if (decisions[task].device == kNone) decisions[task] = place(task, kNone);
  }
}

}  // namespace gpuyard::server
