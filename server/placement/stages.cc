#include "server/placement/stages.h"

#include <algorithm>
#include <utility>

namespace gpuyard::server {
namespace {

// Cancellation and other jobs get their turn between stages.
constexpr double kMaxStageSeconds = 0.02;
// From this size a tensor repays a stage of its own to be copied in, or a segment to return in.
constexpr int64_t kLargeBytes = int64_t{256} << 10;
constexpr int kMaxSharedOutputs = 64;

class StageFormer {
 public:
  StageFormer(const Program& program, const Assignment& assignment, const PlanOptions& options,
              const Machine& machine, std::vector<Report::Copy>& copies)
      : program_(program),
        tasks_(program.tasks),
        assignment_(assignment),
        options_(options),
        machine_(machine),
        copies_(copies),
        buffer_of_(tasks_.size() * machine.capacity.size(), kNone),
        first_memory_(tasks_.size()),
        lanes_(machine.devices.size() * kLaneCount),
        ended_at_barrier_(lanes_.size(), kNone) {}

  Draft Form() && {
    for (int32_t task = 0; task < std::ssize(tasks_); ++task) {
      if (tasks_[task].kind == Task::Kind::kSource) AddSource(task);
    }
    if (options_.loop.has_value()) {
      AddLoop(*options_.loop);
    } else {
      AddTasks();
      PlaceSources();
    }
    for (size_t i = 0; i < program_.outputs.size(); ++i) {
      AddOutput(program_.outputs[i], options_.deliveries[i]);
    }
    return std::move(draft_);
  }

 private:
  struct LaneState {
    int32_t last_stage = kNone;
    bool open = false;  // Whether steps may still join that stage.
  };

  // Where a result goes from the memory that it was made in.
  struct Departure {
    bool to_host = false;
    bool to_peer = false;
  };

  int32_t DeviceOf(int32_t task) const { return assignment_.decisions[task].device; }
  int32_t MemoryOf(int32_t task) const { return machine_.MemoryOf(DeviceOf(task)); }
  int32_t& BufferOf(int32_t task, int32_t memory) {
    return buffer_of_[task * machine_.capacity.size() + memory];
  }

  int32_t NewBuffer(int32_t task, int32_t memory) {
    draft_.buffers.push_back(
        {.slot = {.memory = memory, .bytes = tasks_[task].bytes}, .task = task});
    writer_.push_back(kNone);
    return static_cast<int32_t>(draft_.buffers.size()) - 1;
  }

  bool IsDirect(int32_t from, int32_t to) const {
    return from != kHostMemory && to != kHostMemory && machine_.CopiesDirectly(from, to);
  }

  std::vector<Departure> FindDepartures() const {
    std::vector<Departure> departures(tasks_.size());
    for (const int32_t task : assignment_.order) {
      for (const int32_t input : tasks_[task].inputs) {
        if (MemoryOf(input) == MemoryOf(task)) continue;
        Departure& departure = departures[input];
        (IsDirect(MemoryOf(input), MemoryOf(task)) ? departure.to_peer : departure.to_host) = true;
      }
    }
    for (size_t i = 0; i < program_.outputs.size() && !options_.loop.has_value(); ++i) {
      if (options_.deliveries[i] != PlanOptions::Delivery::kKept)
        departures[program_.outputs[i]].to_host = true;
    }
    return departures;
  }

  void AddTasks() {
    const std::vector<Departure> departures = FindDepartures();
    for (const int32_t task : assignment_.order) {
      AddTask(task);
      // At once, rather than behind the device's later tasks.
      if (departures[task].to_host) Bring(task, kHostMemory);
      if (departures[task].to_peer && tasks_[task].bytes >= kLargeBytes)
        lanes_[Draft::LaneIndex(DeviceOf(task), Lane::kCompute)].open = false;
    }
  }

  // A source goes to its device even if nothing reads it there.
  void PlaceSources() {
    for (int32_t task = 0; task < std::ssize(tasks_); ++task) {
      if (tasks_[task].kind == Task::Kind::kSource) Bring(task, MemoryOf(task));
    }
  }

  // Sources reach their readers before the first iteration. A carried one then lives where its next
  // value is made, so that carrying it moves nothing.
  void AddLoop(const PlanOptions::Loop& loop) {
    std::vector<std::pair<int32_t, int32_t>> carried;  // A source, and the task carried into it.
    std::vector<bool> is_carried(tasks_.size());
    for (const auto& [output, feed] : loop.carries) {
      const Fate& source = program_.fates[program_.graph->feeds[feed].node];
      if (source.task == kNone) continue;
      carried.emplace_back(source.task, program_.outputs[output]);
      is_carried[source.task] = true;
    }
    PlaceSources();
    for (const int32_t task : assignment_.order) {
      for (const int32_t input : tasks_[task].inputs) {
        if (tasks_[input].kind == Task::Kind::kSource && !is_carried[input])
          Bring(input, MemoryOf(task));
      }
    }
    Draft::Loop made{.until = loop.until};
    for (const auto& [source, next] : carried) {
      const int32_t memory = MemoryOf(next);
      const int32_t buffer = InOwnSlot(source, Bring(source, memory), Slot::Kind::kCarried);
      std::fill_n(&BufferOf(source, 0), machine_.capacity.size(), kNone);
      BufferOf(source, first_memory_[source] = memory) = buffer;
      made.swaps.emplace_back(buffer, kNone);
    }

    made.first = Barrier();
    AddTasks();
    for (size_t i = 0; i < carried.size(); ++i) {
      const int32_t next = carried[i].second;
      made.swaps[i].second = InOwnSlot(next, Bring(next, MemoryOf(next)), Slot::Kind::kCarried);
    }
    for (int32_t i = 0; i < std::ssize(program_.outputs); ++i) {
      if (i != loop.until && !tasks_[program_.outputs[i]].type.shape.empty()) continue;
      made.scalars.emplace_back(i, Bring(program_.outputs[i], kHostMemory));
      draft_.buffers[made.scalars.back().second].persists = true;
    }
    made.end = Barrier();
    draft_.loop = std::move(made);
  }

  // Every stage so far ends before any later one starts. Returns the next stage.
  int32_t Barrier() {
    for (size_t lane = 0; lane < lanes_.size(); ++lane) {
      ended_at_barrier_[lane] = std::max(ended_at_barrier_[lane], lanes_[lane].last_stage);
      lanes_[lane] = {};
    }
    buffers_before_barrier_ = static_cast<int32_t>(draft_.buffers.size());
    return static_cast<int32_t>(draft_.stages.size());
  }

  bool InLoop() const { return buffers_before_barrier_ > 0 && !draft_.loop.has_value(); }

  // Whether this is a feed that a refused direct copy, drafted or yet to be, would need again.
  bool MayHaveToRunAgain(const Draft::Buffer& buffer) const {
    return buffer.loaded && std::ranges::any_of(machine_.devices, [](const DeviceModel& device) {
             return !device.direct_sources.empty();
           });
  }

  // A result is made right in its slot, unless its bytes already belong to another or to all
  // iterations.
  int32_t InOwnSlot(int32_t task, int32_t buffer, Slot::Kind kind) {
    const Slot slot = draft_.buffers[buffer].slot;
    const bool spared = kind == Slot::Kind::kCarried && MayHaveToRunAgain(draft_.buffers[buffer]);
    if (slot.kind != Slot::Kind::kArena || spared ||
        (InLoop() && buffer < buffers_before_barrier_)) {
      const int32_t on_host = MemoryOf(task) == kHostMemory ? DeviceOf(task) : machine_.first_cpu();
      const int32_t device = slot.memory == kHostMemory ? on_host : Machine::GpuOf(slot.memory);
      const int32_t source = std::exchange(buffer, NewBuffer(task, slot.memory));
      AddStep(device, Lane::kCompute,
              2 * static_cast<double>(slot.bytes) / machine_.devices[device].memory_bandwidth,
              {.task = task,
               .kernel = CopyKernel{.bytes = slot.bytes},
               .inputs = {source},
               .output = buffer});
    }
    draft_.buffers[buffer].slot.kind = kind;
    return buffer;
  }

  void AddSource(int32_t task) {
    const int32_t feed = tasks_[task].feed;
    const int32_t memory = first_memory_[task] =
        machine_.MemoryOf(HomeOf(tasks_[task], options_, machine_));
    Draft::Buffer& buffer = draft_.buffers[BufferOf(task, memory) = NewBuffer(task, memory)];
    buffer.loaded = feed == kNone || options_.feed_devices[feed] == kNone;
    if (!buffer.loaded) {
      buffer.slot.kind = Slot::Kind::kFeed;
      buffer.slot.feed = feed;
    }
  }

  void AddTask(int32_t index) {
    const Task& task = tasks_[index];
    const int32_t memory = first_memory_[index] = MemoryOf(index);
    std::vector<int32_t> inputs;
    inputs.reserve(task.inputs.size());
    for (const int32_t input : task.inputs) inputs.push_back(Bring(input, memory));
    if (task.kind == Task::Kind::kView) {
      BufferOf(index, memory) = inputs[0];
      return;
    }
    const int32_t output = BufferOf(index, memory) = NewBuffer(index, memory);
    AddStep(DeviceOf(index), Lane::kCompute, TaskSeconds(task, machine_.devices[DeviceOf(index)]),
            {.task = index, .kernel = task.kernel, .inputs = std::move(inputs), .output = output});
  }

  // The buffer that has the task's result in `memory`, which is copied there if need be.
  int32_t Bring(int32_t task, int32_t memory) {
    if (BufferOf(task, memory) != kNone) return BufferOf(task, memory);
    const bool upload = memory != kHostMemory;
    const bool direct = IsDirect(first_memory_[task], memory);
    const int32_t from = upload && !direct ? kHostMemory : first_memory_[task];
    const int32_t source = Bring(task, from);
    const int32_t destination = BufferOf(task, memory) = NewBuffer(task, memory);
    const int64_t bytes = tasks_[task].bytes;
    const Lane copy_lane = upload ? Lane::kUpload : Lane::kDownload;
    const bool large = bytes >= kLargeBytes;
    using enum CopyKernel::Direction;
    const CopyKernel::Direction inward = direct ? kPeer : kUpload;
    // A peer's slab exists by then: the step waits for the stage that filled it, if this job's did.
    AddStep(Machine::GpuOf(upload ? memory : from), large ? copy_lane : Lane::kCompute,
            CopySeconds(machine_, from, memory, bytes) - (large ? 0 : kHandOverSeconds),
            {.task = task,
             .kernel = CopyKernel{upload ? inward : kDownload, bytes},
             .inputs = {source},
             .output = destination});
    draft_.copies_directly = draft_.copies_directly || (direct && bytes > 0);
    if (bytes > 0) copies_.push_back({tasks_[task].node, from, memory, bytes});
    return destination;
  }

  void AddOutput(int32_t task, PlanOptions::Delivery delivery) {
    const bool kept = delivery == PlanOptions::Delivery::kKept;
    const int32_t memory = kept ? MemoryOf(task) : kHostMemory;
    const int64_t bytes = tasks_[task].bytes;
    int32_t buffer = Bring(task, memory);
    const bool shared = delivery == PlanOptions::Delivery::kShared && bytes >= kLargeBytes &&
                        shared_outputs_++ < kMaxSharedOutputs;
    if (kept || shared)
      buffer = InOwnSlot(task, buffer, kept ? Slot::Kind::kKept : Slot::Kind::kShared);
    draft_.buffers[buffer].persists = true;
    draft_.outputs.push_back(buffer);
  }

  // Every feed has arrived before a loop starts.
  bool MayBeOnItsWay(const Draft::Buffer& buffer) const {
    return buffer.loaded && buffers_before_barrier_ == 0;
  }

  void AddStep(int32_t device, Lane lane, double seconds, Draft::Step step) {
    if (draft_.buffers[step.output].slot.bytes == 0) return;
    LaneState& state = lanes_[Draft::LaneIndex(device, lane)];
    if (!state.open || !CanJoin(state.last_stage, step, seconds)) OpenStage(device, lane, state);
    const int32_t stage = step.stage = state.last_stage;
    for (const int32_t input : step.inputs) {
      if (writer_[input] != kNone) Depend(stage, writer_[input]);
      Draft::Buffer& buffer = draft_.buffers[input];
      if (InLoop() && input < buffers_before_barrier_) buffer.persists = true;
      if (MayBeOnItsWay(buffer) &&
          (buffer.waiting_readers.empty() || buffer.waiting_readers.back() != stage)) {
        buffer.waiting_readers.push_back(stage);
      }
    }
    draft_.stages[stage].seconds += seconds;
    writer_[step.output] = stage;
    draft_.steps.push_back(std::move(step));
    // Each large copy is a stage, so that the work that needs it starts as soon as it can.
    state.open = lane == Lane::kCompute;
  }

  // A stage waits at its start for all that its steps need, so a step that would make it wait for
  // more may join it only while it has next to no work to hold up. Stages wait only for earlier
  // ones, which rules out a cycle.
  bool CanJoin(int32_t stage, const Draft::Step& step, double seconds) const {
    const double so_far = draft_.stages[stage].seconds;
    if (so_far > kHandOverSeconds && so_far + seconds > kMaxStageSeconds) return false;
    const bool may_wait = so_far < kHandOverSeconds;
    return std::ranges::all_of(step.inputs, [&](int32_t input) {
      const Draft::Buffer& buffer = draft_.buffers[input];
      if (MayBeOnItsWay(buffer)) {
        return may_wait || buffer.slot.bytes < kLargeBytes || !buffer.waiting_readers.empty();
      }
      const int32_t writer = writer_[input];
      return writer == kNone || draft_.Precedes(writer, stage) || (may_wait && writer < stage);
    });
  }

  void OpenStage(int32_t device, Lane lane, LaneState& state) {
    const auto stage = static_cast<int32_t>(draft_.stages.size());
    draft_.stages.push_back({.device = device, .lane = lane});
    std::vector<int32_t> ended = ended_at_barrier_;
    if (state.last_stage != kNone) {
      ended = draft_.ended_before[state.last_stage];
      draft_.stages[state.last_stage].next_in_lane = stage;
      ++draft_.stages[stage].waits;
    }
    draft_.ended_before.push_back(std::move(ended));
    state.last_stage = stage;
  }

  void Depend(int32_t stage, int32_t needed) {
    if (draft_.Precedes(needed, stage)) return;
    LaneState& its_lane = lanes_[draft_.LaneOf(needed)];
    if (its_lane.last_stage == needed) its_lane.open = false;
    draft_.stages[needed].dependents.push_back(stage);
    ++draft_.stages[stage].waits;
    std::vector<int32_t>& ended = draft_.ended_before[stage];
    for (size_t lane = 0; lane < ended.size(); ++lane) {
      ended[lane] = std::max(ended[lane], draft_.ended_before[needed][lane]);
    }
    ended[draft_.LaneOf(needed)] = needed;
  }

  const Program& program_;
  const std::vector<Task>& tasks_;
  const Assignment& assignment_;
  const PlanOptions& options_;
  const Machine& machine_;
  std::vector<Report::Copy>& copies_;

  std::vector<int32_t> buffer_of_;
  std::vector<int32_t> first_memory_;  // Where each result was made, or held at the start.
  std::vector<int32_t> writer_;        // The stage that fills each buffer.
  std::vector<LaneState> lanes_;
  std::vector<int32_t> ended_at_barrier_;  // By lane.
  int32_t buffers_before_barrier_ = 0;
  int shared_outputs_ = 0;
  Draft draft_;
};

}  // namespace

Draft FormStages(const Program& program, const Assignment& assignment, const PlanOptions& options,
                 const Machine& machine, std::vector<Report::Copy>& copies) {
  return StageFormer(program, assignment, options, machine, copies).Form();
}

}  // namespace gpuyard::server
