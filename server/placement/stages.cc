#include "server/placement/stages.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

namespace gpuyard::server {
namespace {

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
        is_invariant_(tasks_.size()),
        writer_(machine),
        draft_(writer_.draft()) {}

  Draft Form() && {
    // Room for each result to be copied out and in. Pages that stay unused cost nothing.
    draft_.steps.reserve(3 * tasks_.size());
    draft_.buffers.reserve(3 * tasks_.size());
    FindPlacesInJoins();
    for (int32_t task = 0; task < std::ssize(tasks_); ++task) {
      if (tasks_[task].kind == Task::Kind::kSource) AddSource(task);
      if (tasks_[task].kind == Task::Kind::kResult)
        results_[tasks_[task].inputs[0]].push_back(task);
    }
    if (!options_.calls.empty()) FindResultsOnCards();
    if (options_.loop.has_value()) {
      AddLoop(*options_.loop);
    } else {
      AddTasks();
      // A whole model reads its inputs where they are.
      if (options_.calls.empty()) PlaceSources();
    }
    for (size_t i = 0; i < program_.outputs.size(); ++i) {
      AddOutput(program_.outputs[i], options_.deliveries[i]);
    }
    return std::move(draft_);
  }

 private:
  struct PlaceInJoin {
    int32_t join;
    int64_t offset;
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

  // A join's inputs go right to their places in it, unless a kernel would meet one out of
  // alignment.
  void FindPlacesInJoins() {
    for (const int32_t task : assignment_.order) {
      if (tasks_[task].role != Task::Role::kJoin) continue;
      int64_t offset = 0;
      for (const int32_t input : tasks_[task].inputs) {
        places_in_joins_.try_emplace({input, MemoryOf(task)}, PlaceInJoin{task, offset});
        offset += tasks_[input].bytes;
      }
    }
    if (places_in_joins_.empty()) return;
    const auto require_alignment = [&](int32_t task, int32_t memory) {
      const auto place = places_in_joins_.find(std::pair(task, memory));
      if (place != places_in_joins_.end() && place->second.offset % kBufferAlignment != 0)
        places_in_joins_.erase(place);
    };
    for (const int32_t task : assignment_.order) {
      require_alignment(task, MemoryOf(task));
      if (tasks_[task].role == Task::Role::kJoin) continue;
      for (const int32_t input : tasks_[task].inputs) require_alignment(input, MemoryOf(task));
    }
  }

  // Where a result is to be made or copied to. A join may have it already, from its first input.
  int32_t ProvideBuffer(int32_t task, int32_t memory) {
    int32_t& buffer = BufferOf(task, memory);
    if (buffer != kNone) return buffer;
    const auto place = places_in_joins_.find(std::pair(task, memory));
    if (place == places_in_joins_.end())
      return buffer = writer_.AddBuffer(task, memory, tasks_[task].bytes);
    const auto [join, offset] = place->second;
    return buffer =
               writer_.AddWindow(task, ProvideBuffer(join, memory), offset, tasks_[task].bytes);
  }

  bool IsDirect(int32_t from, int32_t to) const {
    return from != kHostMemory && to != kHostMemory && machine_.CopiesDirectly(from, to);
  }

  bool WorksInPlace(int32_t call) const {
    return options_.calls[tasks_[call].index].devices[DeviceOf(call)].in_place;
  }

  // A whole model reads an input on its card only if the input is there anyway.
  int32_t MemoryToRead(int32_t task, int32_t input) const {
    const int32_t memory = MemoryOf(task);
    if (tasks_[task].kind != Task::Kind::kCall) return memory;
    const Task& it = tasks_[input];
    int32_t home = MemoryOf(input);
    if (it.kind == Task::Kind::kSource) home = machine_.MemoryOf(HomeOf(it, options_, machine_));
    if (it.kind == Task::Kind::kResult && !CanStayOnCard(input)) home = kHostMemory;
    return WorksInPlace(task) && home == memory && it.bytes > 0 ? memory : kHostMemory;
  }

  bool CanStayOnCard(int32_t result) const {
    const int32_t call = tasks_[result].inputs[0];
    return WorksInPlace(call) && tasks_[result].bytes > 0 &&
           !program_.round->calls.at(tasks_[call].node).open;
  }

  // A whole model leaves a result on its card only if the result is read or kept there.
  void FindResultsOnCards() {
    const auto want = [&](int32_t task, int32_t memory) {
      if (tasks_[task].kind == Task::Kind::kResult && MemoryOf(task) == memory &&
          CanStayOnCard(task)) {
        first_memory_[task] = memory;
      }
    };
    for (const int32_t task : assignment_.order) {
      if (tasks_[task].kind == Task::Kind::kResult) continue;
      for (const int32_t input : tasks_[task].inputs) want(input, MemoryToRead(task, input));
    }
    for (size_t i = 0; i < program_.outputs.size(); ++i) {
      if (options_.deliveries[i] != PlanOptions::Delivery::kKept) continue;
      want(program_.outputs[i], MemoryOf(program_.outputs[i]));
    }
  }

  std::vector<Departure> FindDepartures() const {
    std::vector<Departure> departures(tasks_.size());
    for (const int32_t task : assignment_.order) {
      if (tasks_[task].kind == Task::Kind::kResult) continue;
      for (const int32_t input : tasks_[task].inputs) {
        const int32_t memory = MemoryToRead(task, input);
        if (MemoryOf(input) == memory) continue;
        Departure& departure = departures[input];
        (IsDirect(MemoryOf(input), memory) ? departure.to_peer : departure.to_host) = true;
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
      if (is_invariant_[task]) continue;
      AddTask(task);
      // At once, rather than behind the device's later tasks.
      if (departures[task].to_host) Bring(task, kHostMemory);
      if (departures[task].to_peer && tasks_[task].bytes >= kLargeBytes)
        writer_.EndStage(DeviceOf(task), Lane::kCompute);
    }
  }

  // A source goes to its device even if nothing reads it there.
  void PlaceSources() {
    for (int32_t task = 0; task < std::ssize(tasks_); ++task) {
      if (tasks_[task].kind == Task::Kind::kSource) Bring(task, MemoryOf(task));
    }
  }

  // Sources and their slices reach their readers before the first iteration. A carried one then
  // lives where its next value is made, so that carrying it moves nothing.
  void AddLoop(const PlanOptions::Loop& loop) {
    std::vector<std::pair<int32_t, int32_t>> carried;  // A source, and the task carried into it.
    for (size_t i = 0; i < tasks_.size(); ++i)
      is_invariant_[i] = tasks_[i].kind == Task::Kind::kSource;
    for (const auto& [output, feed] : loop.carries) {
      const Fate& source = program_.fates[program_.graph->feeds[feed].node];
      if (source.task == kNone) continue;
      carried.emplace_back(source.task, program_.outputs[output]);
      is_invariant_[source.task] = false;
    }
    PlaceSources();
    for (const int32_t task : assignment_.order) {
      for (const int32_t input : tasks_[task].inputs) {
        if (is_invariant_[input]) Bring(input, MemoryOf(task));
      }
      is_invariant_[task] =
          tasks_[task].role == Task::Role::kSlice && is_invariant_[tasks_[task].inputs[0]];
      if (is_invariant_[task]) AddTask(task);
    }
    Draft::Loop made{.until = loop.until};
    for (const auto& [source, next] : carried) {
      const int32_t memory = MemoryOf(next);
      const int32_t buffer = InOwnSlot(source, Bring(source, memory), Slot::Kind::kCarried);
      std::fill_n(&BufferOf(source, 0), machine_.capacity.size(), kNone);
      BufferOf(source, first_memory_[source] = memory) = buffer;
      made.swaps.emplace_back(buffer, kNone);
    }

    made.first = writer_.Barrier();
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
    made.end = writer_.Barrier();
    draft_.loop = std::move(made);
  }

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
    if (slot.kind != Slot::Kind::kArena || spared || writer_.IsFromBeforeLoop(buffer)) {
      const int32_t source =
          std::exchange(buffer, writer_.AddBuffer(task, slot.memory, slot.bytes));
      CopyWithin(task, source, buffer);
    }
    draft_.buffers[buffer].slot.kind = kind;
    return buffer;
  }

  void CopyWithin(int32_t task, int32_t source, int32_t destination) {
    const Slot slot = draft_.buffers[source].slot;
    const int32_t on_host = MemoryOf(task) == kHostMemory ? DeviceOf(task) : machine_.first_cpu();
    const int32_t device = slot.memory == kHostMemory ? on_host : Machine::GpuOf(slot.memory);
    writer_.AddStep(device, Lane::kCompute,
                    2 * static_cast<double>(slot.bytes) / machine_.devices[device].memory_bandwidth,
                    {.task = task,
                     .kernel = CopyKernel{.bytes = slot.bytes},
                     .inputs = {source},
                     .output = destination});
  }

  bool IsArriving(int32_t task) const {
    return tasks_[task].kind == Task::Kind::kSource &&
           std::ranges::binary_search(options_.arriving_feeds, tasks_[task].feed);
  }

  void AddSource(int32_t task) {
    const int32_t feed = tasks_[task].feed;
    const int32_t memory = first_memory_[task] =
        machine_.MemoryOf(HomeOf(tasks_[task], options_, machine_));
    Draft::Buffer& buffer = draft_.buffers[ProvideBuffer(task, memory)];
    const bool is_held = feed != kNone && options_.feed_devices[feed] != kNone;
    buffer.loaded = !is_held || IsArriving(task);
    if (is_held) {
      buffer.slot.kind = Slot::Kind::kFeed;
      buffer.slot.feed = feed;
    } else if (tasks_[task].streamed && !options_.calls.empty()) {
      // A call may have to run again, and the job then waits with its uploads and nothing more.
      buffer.slot.kind = Slot::Kind::kKept;
    }
  }

  // The model's runtime makes its own copies between the host and a GPU.
  void AddCall(int32_t index) {
    const Task& task = tasks_[index];
    const int32_t memory = MemoryOf(index);
    std::vector<Draft::Step> steps;
    for (const int32_t result : results_[index]) {
      steps.push_back({.task = result, .output = ProvideBuffer(result, first_memory_[result])});
    }
    for (const int32_t input : task.inputs)
      steps.back().inputs.push_back(Bring(input, MemoryToRead(index, input)));
    writer_.AddCall(DeviceOf(index), options_.calls[task.index].SecondsOn(DeviceOf(index)), index,
                    std::move(steps));
    if (memory == kHostMemory) return;
    for (const int32_t input : task.inputs) {
      if (MemoryToRead(index, input) == memory) continue;
      copies_.push_back({tasks_[input].node, kHostMemory, memory, tasks_[input].bytes});
    }
    if (program_.round->calls.at(task.node).open) return;
    for (const int32_t result : results_[index]) {
      if (first_memory_[result] == memory) continue;
      copies_.push_back({task.node, memory, kHostMemory, tasks_[result].bytes});
    }
  }

  void AddTask(int32_t index) {
    const Task& task = tasks_[index];
    if (task.kind == Task::Kind::kCall) return AddCall(index);
    if (task.kind == Task::Kind::kResult) return;
    const int32_t memory = first_memory_[index] = MemoryOf(index);
    std::vector<int32_t> inputs;
    inputs.reserve(task.inputs.size());
    for (const int32_t input : task.inputs) inputs.push_back(Bring(input, memory));
    if (task.kind == Task::Kind::kView) {
      BufferOf(index, memory) = task.role == Task::Role::kSlice
                                    ? writer_.AddWindow(index, inputs[0], task.offset, task.bytes)
                                    : inputs[0];
      return;
    }
    const int32_t output = ProvideBuffer(index, memory);
    if (task.role == Task::Role::kJoin) return CompleteJoin(index, inputs, output);
    writer_.AddStep(
        DeviceOf(index), Lane::kCompute, TaskSeconds(task, machine_.devices[DeviceOf(index)]),
        {.task = index, .kernel = task.kernel, .inputs = std::move(inputs), .output = output});
  }

  // Copies the inputs that are not in their places yet.
  void CompleteJoin(int32_t task, const std::vector<int32_t>& inputs, int32_t output) {
    int64_t offset = 0;
    for (const int32_t input : inputs) {
      const int64_t bytes = draft_.buffers[input].slot.bytes;
      if (draft_.buffers[input].owner != draft_.OwnerOf(output))
        CopyWithin(task, input, writer_.AddWindow(task, output, offset, bytes));
      offset += bytes;
    }
  }

  // The buffer that has the task's result in `memory`, which is copied there if need be.
  int32_t Bring(int32_t task, int32_t memory) {
    if (BufferOf(task, memory) != kNone) return BufferOf(task, memory);
    const bool upload = memory != kHostMemory;
    const bool direct = IsDirect(first_memory_[task], memory);
    const int32_t from = upload && !direct ? kHostMemory : first_memory_[task];
    const int32_t source = Bring(task, from);
    const int32_t destination = ProvideBuffer(task, memory);
    const int64_t bytes = tasks_[task].bytes;
    const Lane copy_lane = upload ? Lane::kUpload : Lane::kDownload;
    const bool ahead = bytes >= kLargeBytes && assignment_.copy_order == CopyOrder::kAhead;
    using enum CopyKernel::Direction;
    const CopyKernel::Direction inward = direct ? kPeer : kUpload;
    const int32_t gpu = Machine::GpuOf(upload ? memory : from);
    if (ahead && !direct && OverlapsClient(task, gpu, upload)) {
      CopyInPieces(task, gpu, upload, source, destination);
    } else {
      // A peer's slab exists by then: the step waits for the stage that filled it, if this job's
      // did.
      writer_.AddStep(gpu, ahead ? copy_lane : Lane::kCompute,
                      CopySeconds(machine_, from, memory, bytes) - (ahead ? 0 : kHandOverSeconds),
                      {.task = task,
                       .kernel = CopyKernel{upload ? inward : kDownload, bytes},
                       .inputs = {source},
                       .output = destination});
    }
    draft_.copies_directly = draft_.copies_directly || (direct && bytes > 0);
    if (bytes > 0) copies_.push_back({tasks_[task].node, from, memory, bytes});
    return destination;
  }

  // Whether the client is still writing the tensor as it goes to the card, or can read it as it
  // comes back.
  bool OverlapsClient(int32_t task, int32_t gpu, bool upload) const {
    if (tasks_[task].bytes < 2 * kCopyPieceBytes || !machine_.devices[gpu].is_card()) return false;
    if (upload) return IsArriving(task);
    // A call that fails runs again, which it could not once the client had read anything.
    if (!options_.partial_outputs || !options_.calls.empty()) return false;
    const auto output = std::ranges::find(program_.outputs, task) - program_.outputs.begin();
    return output < std::ssize(program_.outputs) &&
           options_.deliveries[output] == PlanOptions::Delivery::kShared;
  }

  void CopyInPieces(int32_t task, int32_t gpu, bool upload, int32_t source, int32_t destination) {
    constexpr int64_t kMostPieces = 64;
    const int64_t bytes = tasks_[task].bytes;
    const int64_t piece = RoundUp(DivideUp(bytes, kMostPieces), kCopyPieceBytes);
    const int32_t from = draft_.buffers[source].slot.memory;
    const int32_t to = draft_.buffers[destination].slot.memory;
    using enum CopyKernel::Direction;
    for (int64_t offset = 0; offset < bytes; offset += piece) {
      const int64_t size = std::min(piece, bytes - offset);
      writer_.AddStep(gpu, upload ? Lane::kUpload : Lane::kDownload,
                      CopySeconds(machine_, from, to, size),
                      {.task = task,
                       .kernel = CopyKernel{upload ? kUpload : kDownload, size},
                       .inputs = {writer_.AddWindow(task, source, offset, size)},
                       .output = writer_.AddWindow(task, destination, offset, size)});
      draft_.stages.back().piece_end = offset + size;
    }
  }

  void AddOutput(int32_t task, PlanOptions::Delivery delivery) {
    const bool kept = delivery == PlanOptions::Delivery::kKept;
    const int32_t memory = kept ? MemoryOf(task) : kHostMemory;
    const int64_t bytes = tasks_[task].bytes;
    int32_t buffer = Bring(task, memory);
    const bool shared = delivery == PlanOptions::Delivery::kShared && bytes >= kLeastSharedBytes &&
                        shared_outputs_++ < kMaxSharedOutputs;
    const bool passed = delivery == PlanOptions::Delivery::kPassed &&
                        draft_.buffers[buffer].slot.kind != Slot::Kind::kKept;
    if (kept || shared || passed)
      buffer = InOwnSlot(task, buffer, shared ? Slot::Kind::kShared : Slot::Kind::kKept);
    draft_.buffers[buffer].persists = true;
    draft_.outputs.push_back(buffer);
  }

  const Program& program_;
  const std::vector<Task>& tasks_;
  const Assignment& assignment_;
  const PlanOptions& options_;
  const Machine& machine_;
  std::vector<Report::Copy>& copies_;

  std::vector<int32_t> buffer_of_;
  std::vector<int32_t> first_memory_;  // Where each result was made, or held at the start.
  std::vector<bool> is_invariant_;     // The same in each iteration of a loop.
  // By task and memory.
  absl::flat_hash_map<std::pair<int32_t, int32_t>, PlaceInJoin> places_in_joins_;
  std::map<int32_t, std::vector<int32_t>> results_;  // By call.
  int shared_outputs_ = 0;
  DraftWriter writer_;
  Draft& draft_;
};

}  // namespace

Draft FormStages(const Program& program, const Assignment& assignment, const PlanOptions& options,
                 const Machine& machine, std::vector<Report::Copy>& copies) {
  return StageFormer(program, assignment, options, machine, copies).Form();
}

}  // namespace gpuyard::server
