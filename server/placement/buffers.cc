#include "server/placement/buffers.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <map>
#include <utility>

#include "server/protocol/strides.h"

namespace gpuyard::server {
namespace {

// How many free places to try for one that is safe, before taking new memory.
constexpr int kMaxTries = 16;
// A stage's first slots are found by looking through them, and the rest by hashing.
constexpr size_t kFewSlots = 8;
// An emulated GPU's memory is the host's. Places this large go back to the system when they are
// done with, since the job's results have yet to fill as much again on the host.
constexpr int64_t kDiscardBytes = int64_t{128} << 20;

// Whether each element of the buffer is read only just before it is written.
bool MayOverwrite(const Draft::Step& step, int32_t buffer) {
  const auto* map = step.kernel.As<MapKernel>();
  if (map == nullptr || map->reduction.has_value()) return false;
  return std::ranges::all_of(map->inputs, [&](const MapInput& input) {
    return input.buffer == kNone || step.inputs[input.buffer] != buffer ||
           (input.offset == 0 && DTypeSize(input.dtype) == DTypeSize(map->OutputDType()) &&
            AccessOf(map->shape, input.strides) == Access::kDense);
  });
}

class BufferAssigner {
 public:
  BufferAssigner(Draft draft, const PlanOptions& options, const Machine& machine, Plan& plan)
      : draft_(std::move(draft)),
        options_(options),
        machine_(machine),
        plan_(plan),
        place_of_(draft_.buffers.size(), kNone),
        last_step_(draft_.buffers.size(), kNone),
        overwriter_(draft_.buffers.size(), kNone),
        arenas_(machine.capacity.size()) {}

  void Assign() && {
    plan_.memory.resize(arenas_.size());
    places_.reserve(draft_.buffers.size());
    for (int32_t i = 0; i < std::ssize(draft_.steps); ++i) {
      for (const int32_t input : draft_.steps[i].inputs) last_step_[draft_.OwnerOf(input)] = i;
      last_step_[draft_.OwnerOf(draft_.steps[i].output)] = i;
    }
    // What no step writes is there from the start.
    for (int32_t i = 0; i < std::ssize(draft_.buffers); ++i) {
      Draft::Buffer& buffer = draft_.buffers[i];
      const Slot::Kind kind = buffer.slot.kind;
      const bool waits_for_step = kind == Slot::Kind::kArena || kind == Slot::Kind::kShared;
      if (buffer.loaded || !waits_for_step || buffer.slot.bytes == 0) {
        place_of_[i] = NewPlace(buffer);
      }
      if (!buffer.loaded) continue;
      places_.back().loaded = i;
      buffer.persists = buffer.persists || draft_.copies_directly;
    }
    for (int32_t i = 0; i < std::ssize(draft_.steps); ++i) AssignStep(i);
    if (draft_.loop.has_value()) {
      AssignLoop(*draft_.loop);
    } else {
      AddDiscards();
    }
    for (int32_t i = 0; i < std::ssize(draft_.buffers); ++i) {
      Draft::Buffer& buffer = draft_.buffers[i];
      NoteSize(buffer);
      if (buffer.loaded) {
        plan_.loads.push_back(
            {buffer.task, AddressOf(i), std::move(buffer.waiting_readers), overwriter_[i]});
      }
    }
    for (const int32_t output : draft_.outputs) plan_.outputs.push_back(AddressOf(output));
    for (const Slot& slot : plan_.slots) {
      int64_t& total = plan_.memory[slot.memory].bytes;
      if (slot.kind != Slot::Kind::kFeed) total = AddBytes(total, slot.bytes);
    }
    plan_.stages = std::move(draft_.stages);
  }

 private:
  struct Place {
    Address address;
    int64_t bytes = 0;
    int32_t holder = kNone;                 // The buffer that it holds now.
    int32_t loaded = kNone;                 // The loaded buffer whose bytes it still has.
    absl::InlinedVector<int32_t, 4> users;  // The last stage of each lane that touched it.
  };

  struct Arena {
    int32_t slot = kNone;
    std::multimap<int64_t, int32_t> free_by_size;
  };

  Address AddressOf(int32_t buffer) const {
    const Address owner = places_[place_of_[draft_.OwnerOf(buffer)]].address;
    return {owner.slot, owner.offset + draft_.buffers[buffer].offset};
  }

  int32_t NewPlace(const Draft::Buffer& buffer) {
    const bool own_slot = buffer.slot.kind != Slot::Kind::kArena;
    int32_t own = kNone;
    int32_t& slot = own_slot ? own : arenas_[buffer.slot.memory].slot;
    if (slot == kNone) {
      slot = static_cast<int32_t>(plan_.slots.size());
      plan_.slots.push_back(buffer.slot);
      plan_.slots.back().bytes = 0;
    }
    int64_t& size = plan_.slots[slot].bytes;
    Place& place = places_.emplace_back();
    place.address = {slot, size};
    place.bytes = BufferBytes(buffer.slot.bytes);
    place.holder = static_cast<int32_t>(&buffer - draft_.buffers.data());
    size = AddBytes(size, place.bytes);
    return static_cast<int32_t>(places_.size()) - 1;
  }

  bool IsIdleBy(int32_t place, int32_t stage) const {
    return std::ranges::all_of(places_[place].users,
                               [&](int32_t user) { return draft_.Precedes(user, stage); });
  }

  bool DiesAt(int32_t buffer, int32_t step) const {
    const Draft::Buffer& it = draft_.buffers[buffer];
    return last_step_[buffer] == step && it.slot.kind == Slot::Kind::kArena && !it.persists;
  }

  // Several stages may fill a buffer, in any order, and then none can be named as an overwriter.
  bool MayTake(int32_t place, const Draft::Buffer& buffer) const {
    if (buffer.written_windows.empty()) return IsIdleBy(place, buffer.writer);
    return places_[place].loaded == kNone &&
           std::ranges::all_of(buffer.written_windows, [&](int32_t window) {
             return IsIdleBy(place, draft_.buffers[window].writer);
           });
  }

  bool UsesWindows(const Draft::Step& step) const {
    const auto is_window = [&](int32_t buffer) { return draft_.buffers[buffer].owner != kNone; };
    return is_window(step.output) || std::ranges::any_of(step.inputs, is_window);
  }

  // Whether the step is the last that needs the buffer, and that is a feed which may be lost.
  bool ExpendsFeed(int32_t buffer, int32_t step) const {
    const Draft::Buffer& it = draft_.buffers[buffer];
    const auto is_in_it = [&](int32_t output) { return draft_.OwnerOf(output) == buffer; };
    return last_step_[buffer] == step && it.slot.kind == Slot::Kind::kFeed &&
           std::ranges::count(options_.expendable_feeds, it.slot.feed) > 0 &&
           !draft_.loop.has_value() && !draft_.copies_directly &&
           std::ranges::none_of(draft_.outputs, is_in_it);
  }

  int32_t FindPlace(int32_t index) {
    const Draft::Step& step = draft_.steps[index];
    const Draft::Buffer& output = draft_.buffers[draft_.OwnerOf(step.output)];
    const bool shared = output.slot.kind == Slot::Kind::kShared;
    for (const int32_t input : step.inputs) {
      if ((shared ? ExpendsFeed(input, index) : DiesAt(input, index)) &&
          draft_.buffers[input].slot.bytes == output.slot.bytes && MayOverwrite(step, input) &&
          !UsesWindows(step) && MayTake(place_of_[input], output)) {
        if (shared)
          plan_.overwritten_feeds.push_back({draft_.buffers[input].slot.feed, step.stage});
        return place_of_[input];
      }
    }
    if (shared) return NewPlace(output);
    const int64_t bytes = BufferBytes(output.slot.bytes);
    std::multimap<int64_t, int32_t>& free = arenas_[output.slot.memory].free_by_size;
    auto entry = free.lower_bound(bytes);
    for (int tries = 0; tries < kMaxTries && entry != free.end() && entry->first <= 2 * bytes;
         ++tries, ++entry) {
      if (MayTake(entry->second, output)) return free.extract(entry).mapped();
    }
    return NewPlace(output);
  }

  void AssignStep(int32_t index) {
    Draft::Step& step = draft_.steps[index];
    const int32_t output = draft_.OwnerOf(step.output);
    if (place_of_[output] == kNone) place_of_[output] = FindPlace(index);
    Place& place = places_[place_of_[output]];
    place.holder = output;
    if (place.loaded != kNone) overwriter_[std::exchange(place.loaded, kNone)] = step.stage;
    Step made{.kernel = std::move(step.kernel), .output = Use(step.output, index)};
    made.inputs.reserve(step.inputs.size());
    for (const int32_t input : step.inputs) made.inputs.push_back(Use(input, index));
    Append(step.stage, std::move(made), step.task);
  }

  // Notes that a step touches a buffer, frees its place if that is the last time, and returns its
  // address within the step's stage.
  Address Use(int32_t touched, int32_t step) {
    const int32_t buffer = draft_.OwnerOf(touched);
    const int32_t stage = draft_.steps[step].stage;
    Place& place = places_[place_of_[buffer]];
    const auto stale = std::ranges::remove_if(
        place.users, [&](int32_t user) { return draft_.LaneOf(user) == draft_.LaneOf(stage); });
    place.users.erase(stale.begin(), stale.end());
    place.users.push_back(stage);
    if (DiesAt(buffer, step) && place.holder == buffer) {
      place.holder = kNone;
      // Ahead of its equals: those freed long ago may be ones that no later step can take.
      auto& free = arenas_[draft_.buffers[buffer].slot.memory].free_by_size;
      free.emplace_hint(free.lower_bound(place.bytes), place.bytes, place_of_[buffer]);
    }
    return WithinStage(stage, AddressOf(touched));
  }

  Address WithinStage(int32_t stage, Address address) {
    std::vector<int32_t>& slots = draft_.stages[stage].slots;
    if (slots.size() < kFewSlots && std::ranges::count(slots, address.slot) == 0)
      slots.push_back(address.slot);
    for (int32_t i = 0; i < std::min<int64_t>(std::ssize(slots), kFewSlots); ++i) {
      if (slots[i] == address.slot) return {i, address.offset};
    }
    const auto [entry, added] =
        stage_slots_.try_emplace({stage, address.slot}, static_cast<int32_t>(slots.size()));
    if (added) slots.push_back(address.slot);
    return {entry->second, address.offset};
  }

  void Append(int32_t stage, Step step, int32_t task) {
    draft_.stages[stage].steps.push_back(std::move(step));
    draft_.stages[stage].step_tasks.push_back(task);
  }

  void AssignLoop(const Draft::Loop& drafted) {
    Plan::Loop& loop = plan_.loop.emplace(Plan::Loop{drafted.first, drafted.end});
    for (const auto& [input, output] : drafted.swaps) {
      loop.swaps.emplace_back(AddressOf(input).slot, AddressOf(output).slot);
      // The second iteration writes here, and it starts once the first's first stage has ended.
      if (draft_.buffers[input].loaded && drafted.first < drafted.end)
        overwriter_[input] = drafted.first;
    }
    for (const auto& [output, buffer] : drafted.scalars) {
      const Plan::Loop::Scalar scalar{output, AddressOf(buffer)};
      if (output == drafted.until) loop.until = scalar;
      const Program& program = *plan_.program;
      if (program.tasks[program.outputs[output]].type.shape.empty()) loop.scalars.push_back(scalar);
    }
  }

  void AddDiscards() {
    for (int32_t gpu = 0; gpu < machine_.first_cpu(); ++gpu) {
      if (!machine_.devices[gpu].emulated) continue;
      const std::multimap<int64_t, int32_t>& free = arenas_[machine_.MemoryOf(gpu)].free_by_size;
      for (auto entry = free.lower_bound(kDiscardBytes); entry != free.end(); ++entry) {
        const Place& place = places_[entry->second];
        const int32_t last = place.users.back();
        if (draft_.stages[last].device != gpu || !IsIdleBy(entry->second, last)) continue;
        Stage& stage = draft_.stages[last];
        stage.steps.push_back({DiscardKernel{place.bytes}, {}, WithinStage(last, place.address)});
        stage.step_tasks.push_back(stage.step_tasks.back());
      }
    }
  }

  // Of equal results, a computed one makes the more helpful error.
  void NoteSize(const Draft::Buffer& buffer) {
    if (buffer.slot.kind == Slot::Kind::kFeed) return;
    const std::vector<Task>& tasks = plan_.program->tasks;
    const auto rank = [&](int32_t task) {
      return std::pair(tasks[task].bytes, tasks[task].kind == Task::Kind::kKernel);
    };
    int32_t& largest = plan_.memory[buffer.slot.memory].largest_task;
    if (largest == kNone || rank(buffer.task) > rank(largest)) largest = buffer.task;
  }

  Draft draft_;
  const PlanOptions& options_;
  const Machine& machine_;
  Plan& plan_;
  std::vector<Place> places_;
  std::vector<int32_t> place_of_;    // By buffer.
  std::vector<int32_t> last_step_;   // By buffer.
  std::vector<int32_t> overwriter_;  // By buffer: a stage.
  std::vector<Arena> arenas_;        // By memory.
  absl::flat_hash_map<std::pair<int32_t, int32_t>, int32_t> stage_slots_;
};

}  // namespace

void AssignBuffers(Draft draft, const PlanOptions& options, const Machine& machine, Plan& plan) {
  BufferAssigner(std::move(draft), options, machine, plan).Assign();
}

}  // namespace gpuyard::server
