#include "server/placement/candidates.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <utility>

namespace gpuyard::server {
namespace {

// A job that repeats brings its inputs to a device once. Plans do not know how often it repeats.
constexpr double kTypicalIterations = 16;
// Copying this much takes about as long as copying nothing.
constexpr int64_t kSmallWeightBytes = 64 << 10;

}  // namespace

Reach ReachOf(const DeviceModel& device) {
  if (!device.withheld.empty()) return Reach::kWithheld;
  return device.outside_users.empty() ? Reach::kFree : Reach::kUsedOutside;
}

int32_t HomeOf(const Task& source, const PlanOptions& options, const Machine& machine) {
  const int32_t device = source.feed == kNone ? kNone : options.feed_devices[source.feed];
  return device == kNone ? machine.first_cpu() : device;
}

int64_t AvailableBytes(const Machine& machine, const Situation& situation, int32_t memory) {
  const int64_t occupied = situation.occupied.empty() ? 0 : situation.occupied[memory];
  return std::max<int64_t>(machine.capacity[memory] - occupied, 0);
}

double CopyShare(const PlanOptions& options) {
  return options.loop.has_value() ? 1 / kTypicalIterations : 1;
}

int64_t DistinctInputBytes(const Program& program, const Task& task,
                           absl::FunctionRef<bool(int32_t)> counts) {
  absl::InlinedVector<int32_t, 4> inputs(task.inputs.begin(), task.inputs.end());
  std::ranges::sort(inputs);
  int64_t bytes = 0;
  int32_t previous = kNone;
  for (const int32_t input : inputs) {
    if (std::exchange(previous, input) != input && counts(input))
      bytes = AddBytes(bytes, program.tasks[input].bytes);
  }
  return bytes;
}

UnpinnedWork MeasureUnpinnedWork(const Program& program, const Constraints& constraints) {
  UnpinnedWork work;
  double flops = 0;
  for (int32_t index = 0; index < std::ssize(program.tasks); ++index) {
    const Task& task = program.tasks[index];
    if (task.IsGiven() || !constraints.Of(task.group).devices.empty()) continue;
    if (task.kind == Task::Kind::kCall) {
      const Round::Call& call = program.round->calls.at(task.node);
      flops += call.slow && call.forecast.guessed ? kHeavyFlops : task.flops;
    } else {
      // Moving a byte takes as long as several operations.
      flops += std::max(task.flops, 2 * task.traffic_bytes);
    }
    ++work.tasks;
    if (work.heaviest == kNone || task.flops > program.tasks[work.heaviest].flops)
      work.heaviest = index;
  }
  work.heavy = flops >= kHeavyFlops;
  return work;
}

Candidates::Candidates(const Program& program, const Constraints& constraints,
                       const PlanOptions& options, const Machine& machine,
                       const Situation& situation, Reach reach, Weights weights)
    : program_(program),
      constraints_(constraints),
      options_(options),
      machine_(machine),
      situation_(situation),
      reach_(reach),
      least_available_(AvailableBytes(machine, situation, kHostMemory)),
      set_of_constraint_(constraints.all.size(), kNone),
      groups_(constraints.of_group.size()) {
  for (int32_t memory = 1; memory < std::ssize(machine.capacity); ++memory) {
    least_available_ = std::min(least_available_, AvailableBytes(machine, situation, memory));
  }
  ChooseForUnpinned();
  readers_.resize(program.tasks.size());
  for (const Task& task : program.tasks) {
    for (const int32_t input : task.inputs) ++readers_[input];
  }
  for (size_t i = 0; i < options.calls.size(); ++i) {
    groups_[program.graph->nodes[program.graph->model_calls[i]].group].has_call = true;
  }
  for (int32_t index = 0; index < std::ssize(program.tasks); ++index) {
    const Task& task = program.tasks[index];
    if (task.IsGiven() || task.device != kNone) continue;
    Group& group = groups_[task.group];
    if (group.leader == kNone) Start(index, group);
    if (DevicesOf(group).size() > 1) DropTooFull(task, group);
    if (weights == Weights::kStay && DevicesOf(group).size() > 1) KeepWithWeights(task, group);
  }
}

std::vector<int32_t> Candidates::WithinReach(std::vector<int32_t> devices) const {
  if (devices.empty()) return devices;
  const auto reach_of = [&](int32_t device) { return ReachOf(machine_.devices[device]); };
  const Reach reach = std::max(reach_, reach_of(std::ranges::min(devices, {}, reach_of)));
  std::erase_if(devices, [&](int32_t device) { return reach_of(device) > reach; });
  return devices;
}

int32_t Candidates::Intern(std::vector<int32_t> devices) {
  const auto index = static_cast<int32_t>(std::ranges::find(sets_, devices) - sets_.begin());
  if (index == std::ssize(sets_)) sets_.push_back(std::move(devices));
  return index;
}

void Candidates::ChooseForUnpinned() {
  std::vector<int32_t> gpus;
  std::vector<int32_t> cpus;
  for (int32_t i = 0; i < std::ssize(machine_.devices); ++i) {
    if (machine_.devices[i].fault.empty()) (machine_.devices[i].is_gpu ? gpus : cpus).push_back(i);
  }
  // The job fails there, with the fault, rather than nowhere.
  if (gpus.empty() && cpus.empty()) cpus.push_back(machine_.first_cpu());
  usable_gpus_ = static_cast<int32_t>(gpus.size());
  gpus = WithinReach(std::move(gpus));
  cpus = WithinReach(std::move(cpus));
  if (gpus.empty()) {
    no_gpu_cause_ = machine_.no_gpu_cause.empty() ? "none is working" : machine_.no_gpu_cause;
  } else if (ReachOf(machine_.devices[gpus[0]]) == Reach::kWithheld && reach_ != Reach::kWithheld &&
             !cpus.empty() &&
             (options_.soft_placement || !MeasureUnpinnedWork(program_, constraints_).heavy)) {
    no_gpu_cause_ = TakenText(machine_, gpus);
    gpus.clear();
  }
  const int32_t unpinned = Intern(gpus.empty() ? cpus : gpus);
  for (size_t i = 0; i < constraints_.all.size(); ++i) {
    const std::vector<int32_t>& devices = constraints_.all[i].devices;
    set_of_constraint_[i] = devices.empty() ? unpinned : Intern(WithinReach(devices));
  }
  if (gpus.empty()) return;
  gpus.insert(gpus.end(), cpus.begin(), cpus.end());
  set_for_small_work_ = Intern(WithinReach(std::move(gpus)));
}

void Candidates::MeasureCpuSeconds() {
  const std::vector<Task>& tasks = program_.tasks;
  remaining_seconds_.resize(tasks.size());
  group_seconds_.resize(groups_.size());
  for (size_t task = tasks.size(); task-- > 0;) {
    const double seconds = TaskSeconds(tasks[task], machine_.devices[machine_.first_cpu()]);
    remaining_seconds_[task] += seconds;
    group_seconds_[tasks[task].group] += seconds;
    for (const int32_t input : tasks[task].inputs) {
      remaining_seconds_[input] = std::max(remaining_seconds_[input], remaining_seconds_[task]);
    }
  }
}

void Candidates::Start(int32_t leader, Group& group) {
  const int32_t index = program_.tasks[leader].group;
  const size_t hinted = constraints_.Of(index).devices.size();
  group.leader = leader;
  group.devices = set_of_constraint_[constraints_.of_group[index]];
  if (hinted == 0 && set_for_small_work_ != kNone && !group.has_call) {
    if (remaining_seconds_.empty()) MeasureCpuSeconds();
    if (IsTooSmallForGpu(leader, group)) group.devices = set_for_small_work_;
  }
  had_choices_ = had_choices_ || hinted > 1 || DevicesOf(group).size() > 1 ||
                 (hinted == 0 && usable_gpus_ > 1);
}

// Whether the CPU could finish all that follows from this task, or is colocated with it, in the
// time that its copies would take.
bool Candidates::IsTooSmallForGpu(int32_t leader, Group& group) const {
  const Task& task = program_.tasks[leader];
  int64_t input_bytes = 0;
  for (const int32_t index : task.inputs) {
    if (!MayBeOnHost(index)) return false;
    const Task& input = program_.tasks[index];
    const double share = input.kind == Task::Kind::kSource ? CopyShare(options_) : 1;
    input_bytes =
        AddBytes(input_bytes, static_cast<int64_t>(share * static_cast<double>(input.bytes)));
  }
  const int32_t gpu = machine_.MemoryOf(DevicesOf(group)[0]);
  group.copy_seconds = CopySeconds(machine_, kHostMemory, gpu, input_bytes) +
                       CopySeconds(machine_, gpu, kHostMemory, task.bytes);
  return std::max(remaining_seconds_[leader], group_seconds_[task.group]) <= group.copy_seconds;
}

bool Candidates::MayBeOnHost(int32_t index) const {
  const Task& task = program_.tasks[index];
  if (task.kind == Task::Kind::kResult) return true;
  int32_t device = task.device;
  if (task.kind == Task::Kind::kSource) {
    device = HomeOf(task, options_, machine_);
  } else if (device == kNone) {
    device = DevicesOf(groups_[task.group]).back();
  }
  return machine_.MemoryOf(device) == kHostMemory;
}

// Its result and its inputs, but for those that are in that memory already.
int64_t Candidates::NeededBytes(const Task& task, int32_t memory) const {
  const auto is_elsewhere = [&](int32_t input) {
    const int32_t feed = program_.tasks[input].feed;
    const int32_t holder = feed == kNone ? kNone : options_.feed_devices[feed];
    return holder == kNone || machine_.MemoryOf(holder) != memory;
  };
  return AddBytes(task.kind == Task::Kind::kView ? 0 : task.bytes,
                  DistinctInputBytes(program_, task, is_elsewhere));
}

// To copy a replica's weights may seem to end one job sooner, but every job would then copy them.
void Candidates::KeepWithWeights(const Task& task, Group& group) {
  for (const int32_t input : task.inputs) {
    const Task& source = program_.tasks[input];
    if (source.feed == kNone || !program_.NodeOf(input).from_model) continue;
    // Exporters merge equal tensors, so one small weight may serve every layer, wherever that is.
    if (readers_[input] > 1 && source.bytes <= std::min(task.bytes, kSmallWeightBytes)) continue;
    const int32_t holder = HomeOf(source, options_, machine_);
    if (!machine_.devices[holder].is_gpu || std::ranges::count(DevicesOf(group), holder) == 0) {
      continue;
    }
    group.devices = Intern({holder});
    group.with_weights = true;
    return;
  }
}

// Leaves out the devices that could not hold even this task, unless that is all of them.
void Candidates::DropTooFull(const Task& task, Group& group) {
  int64_t most = task.bytes;
  for (const int32_t input : task.inputs) most = AddBytes(most, program_.tasks[input].bytes);
  const bool is_call = task.kind == Task::Kind::kCall;
  if (most <= least_available_ && !is_call) return;
  Group narrowed = group;
  std::vector<int32_t> roomy;
  for (const int32_t device : DevicesOf(group)) {
    const int32_t memory = machine_.MemoryOf(device);
    const int64_t needed =
        is_call ? options_.calls[task.index].BytesOn(device) : NeededBytes(task, memory);
    if (needed <= AvailableBytes(machine_, situation_, memory)) {
      roomy.push_back(device);
    } else if (narrowed.too_full == kNone) {
      narrowed.too_full = device;
      narrowed.needed_bytes = needed;
    }
  }
  if (roomy.empty()) return;
  narrowed.devices = Intern(std::move(roomy));
  group = narrowed;
}

std::vector<int32_t> Candidates::ForSource(const Task& source) const {
  std::vector<int32_t> devices = sets_[set_of_constraint_[constraints_.of_group[source.group]]];
  const auto too_full = [&](int32_t device) {
    return AvailableBytes(machine_, situation_, machine_.MemoryOf(device)) < source.bytes;
  };
  if (!std::ranges::all_of(devices, too_full)) std::erase_if(devices, too_full);
  return devices;
}

}  // namespace gpuyard::server
