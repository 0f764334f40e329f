// Turns placed tasks into steps, adds the copies between them, and groups the steps into stages.
#pragma once

#include <vector>

#include "server/placement/placer.h"

namespace gpuyard::server {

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
  };

  struct Step {
    int32_t stage = 0;
    int32_t task = 0;
    Kernel kernel;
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
  std::vector<std::vector<int32_t>> ended_before;

  static int32_t LaneIndex(int32_t device, Lane lane) {
    return device * kLaneCount + static_cast<int32_t>(lane);
  }
  int32_t LaneOf(int32_t stage) const {
    return LaneIndex(stages[stage].device, stages[stage].lane);
  }

  // Whether the steps that `earlier` has so far are sure to end before a new step of `later`
  // starts.
  bool Precedes(int32_t earlier, int32_t later) const {
    return LaneOf(earlier) == LaneOf(later) ? earlier <= later
                                            : earlier <= ended_before[later][LaneOf(earlier)];
  }
};

Draft FormStages(const Program& program, const Assignment& assignment, const PlanOptions& options,
                 const Machine& machine, std::vector<Report::Copy>& copies);

}  // namespace gpuyard::server
