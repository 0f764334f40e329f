// Steps on buffers, grouped into stages as they are added.
#pragma once

#include <vector>

#include "server/placement/plan.h"
#include "server/protocol/shared_kernel.h"

namespace gpuyard::server {

// From this size a tensor repays a stage of its own to be copied in.
inline constexpr int64_t kLargeBytes = int64_t{256} << 10;

// A plan whose buffers have no addresses yet.
struct Draft {
  struct Buffer {
    // Its `bytes` is the buffer's. Any kind but kArena is a slot of its own.
    Slot slot;
    int32_t task = 0;  // The one whose result it holds.
    bool loaded = false;
    bool persists =
        false;  // Its place is never reused: it is an output, or each iteration reads it.
    std::vector<int32_t> waiting_readers;  // The stages that read a loaded buffer.
    int32_t writer = kNone;                // The stage that fills it.

    // A window is a stretch of its owner, which is no window and has the place.
    int32_t owner = kNone;
    int64_t offset = 0;
    std::vector<int32_t> written_windows;
  };

  struct Step {
    int32_t stage = 0;
    int32_t task = 0;
    SharedKernel kernel;
    std::vector<int32_t> inputs;
    int32_t output = 0;
  };

  // Like the plan's, but with buffers in place of slots and addresses.
  struct Loop {
    int32_t first = 0;
    int32_t end = 0;
    std::vector<std::pair<int32_t, int32_t>> swaps;
    std::vector<std::pair<int32_t, int32_t>> scalars;  // An output, and its buffer.
    int32_t until = kNone;                             // An output, which is among those.
  };

  std::vector<Buffer> buffers;
  std::vector<Step> steps;       // In an order that respects every dependency.
  std::vector<Stage> stages;     // Without their steps.
  std::vector<int32_t> outputs;  // A buffer for each of the program's.
  std::optional<Loop> loop;
  // The driver may refuse such a copy, and the job then runs again from the feeds that it loaded.
  bool copies_directly = false;
  // For each stage and lane: that lane's last stage that has ended when this one starts.
  std::vector<int32_t> ended_before;
  size_t lane_count = 0;
  std::vector<int32_t> stage_lanes;  // Apart from the stages, as they are read so often.

  int32_t OwnerOf(int32_t buffer) const {
    return buffers[buffer].owner == kNone ? buffer : buffers[buffer].owner;
  }

  static int32_t LaneIndex(int32_t device, Lane lane) {
    return device * kLaneCount + static_cast<int32_t>(lane);
  }
  int32_t LaneOf(int32_t stage) const { return stage_lanes[stage]; }
  size_t RowOf(int32_t stage) const { return stage * lane_count; }

  // Whether the steps that `earlier` has so far are sure to end before a new step of `later`
  // starts.
  bool Precedes(int32_t earlier, int32_t later) const {
    return LaneOf(earlier) == LaneOf(later)
               ? earlier <= later
               : earlier <= ended_before[RowOf(later) + LaneOf(earlier)];
  }
};

class DraftWriter {
 public:
  explicit DraftWriter(const Machine& machine);

  Draft& draft() { return draft_; }

  int32_t AddBuffer(int32_t task, int32_t memory, int64_t bytes);
  // A buffer that is a stretch of another's bytes.
  int32_t AddWindow(int32_t task, int32_t buffer, int64_t offset, int64_t bytes);
  // Puts the step in a stage of that lane, which waits for what the step needs.
  void AddStep(int32_t device, Lane lane, double seconds, Draft::Step step);
  // A stage of its own for a whole model, with a step for each output.
  void AddCall(int32_t device, double seconds, int32_t task, std::vector<Draft::Step> steps);
  // No more steps join the lane's last stage.
  void EndStage(int32_t device, Lane lane) { lanes_[Draft::LaneIndex(device, lane)].open = false; }
  // Every stage so far ends before any later one starts. Returns the next stage.
  int32_t Barrier();
  // Whether the loop is being drafted, and the buffer was filled before it.
  bool IsFromBeforeLoop(int32_t buffer) const;

 private:
  struct LaneState {
    int32_t last_stage = kNone;
    bool open = false;  // Whether steps may still join that stage.
  };

  bool MayBeOnItsWay(const Draft::Buffer& buffer) const;
  template <typename Visit>
  void ForEachWriter(int32_t buffer, const Visit& visit) const;
  bool CanJoin(int32_t stage, const Draft::Step& step, double seconds) const;
  void OpenStage(int32_t device, Lane lane, LaneState& state);
  void Join(int32_t stage, Draft::Step step);
  void Depend(int32_t stage, int32_t needed);

  std::vector<LaneState> lanes_;
  std::vector<int32_t> ended_at_barrier_;  // By lane.
  int32_t buffers_before_barrier_ = 0;
  Draft draft_;
};

}  // namespace gpuyard::server
