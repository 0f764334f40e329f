// A plan says where each task runs and why, as stages that workers can run. Planning is a pure
// function of its arguments, so that explaining a job and running it share one path.
#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/graph/program.h"
#include "server/placement/machine.h"
#include "server/protocol/messages.h"

namespace gpuyard::server {

// An output of this size goes to a local client in a segment of its own, up to this many.
inline constexpr int64_t kLeastSharedBytes = int64_t{256} << 10;
inline constexpr int kMaxSharedOutputs = 64;

// A copy between a client and a card goes in pieces of a multiple of this size, if it has at least
// two. The card then moves one piece while the client writes or reads another.
inline constexpr int64_t kCopyPieceBytes = int64_t{16} << 20;

// Sizes stop growing here, far past any capacity, so that even the sum of two cannot overflow.
constexpr int64_t AddBytes(int64_t a, int64_t b) { return std::min(a + b, int64_t{1} << 61); }

// All that decides a job's plan, besides its program and the machine.
struct PlanOptions {
  enum class Delivery : uint8_t {
    kReturned,
    kShared,  // Returned, in a segment of its own if it is large.
    kKept,    // Left on its device, in a block of its own.
    kPassed,  // Left on the host for the job's next round, in a block of its own.
  };

  // For a job that repeats.
  struct Loop {
    struct Carry {
      int32_t output;
      int32_t feed;
    };

    std::vector<Carry> carries;
    int32_t until = kNone;  // An output.
  };

  // A whole model runs in a replica: a process that takes the memory which is reserved for it.
  struct Call {
    struct Device {
      bool can_run = true;
      bool has_replica = false;
      int64_t least_bytes = 0;  // For a new replica.
      bool in_place = false;    // A replica can read and write the card's own memory.
    };

    int32_t model = 0;  // Equal for calls that can share a replica.
    double seconds = 0;
    double load_seconds = 0;
    int64_t wanted_bytes = 0;  // What a new replica should have, if earlier ones ran out.
    bool ran_out = false;      // In this job.
    bool allow_tf32 = false;
    std::vector<Device> devices;
    std::string obstacle;  // Why some cannot run it.

    double SecondsOn(int32_t device) const {
      return seconds + (devices[device].has_replica ? 0 : load_seconds);
    }
    int64_t BytesOn(int32_t device) const {
      return devices[device].has_replica ? 0 : devices[device].least_bytes;
    }
  };

  std::string default_device;
  bool soft_placement = false;
  // For each feed: the device that already holds it, or kNone if the job must make room for it.
  std::vector<int32_t> feed_devices;
  // The feeds that nobody needs afterwards, each in a segment that a shared output may take.
  std::vector<int32_t> expendable_feeds;
  // The feeds that arrive while the job runs, if they are large or come in a segment.
  std::vector<int32_t> arriving_feeds;
  // For each output.
  std::vector<Delivery> deliveries;
  bool partial_outputs = false;  // The client reads the start of a shared output before its end.
  std::optional<Loop> loop;
  std::vector<Call> calls;  // For each of the graph's.
  // The devices that earlier rounds gave to colocation groups.
  std::map<int32_t, int32_t> group_devices;
};

// What else is going on, and how hard to think. The default is an idle machine.
struct Situation {
  // For each device, the seconds of work queued on it. May be empty.
  std::vector<double> backlog;
  // For each memory, the bytes that the job cannot count on. May be empty.
  std::vector<int64_t> occupied;
  // About how long to search for a better plan, beyond what a waiting job can afford.
  double refine_seconds = 0;
  // Planning gives up with DEADLINE_EXCEEDED, rather than begin a long search for a split.
  bool quick = false;
};

// A block of memory that each job supplies.
struct Slot {
  // kReserved only stands for memory that a process takes by itself, and may be empty.
  enum class Kind : uint8_t { kArena, kFeed, kKept, kShared, kCarried, kReserved };

  Kind kind = Kind::kArena;
  int32_t memory = kHostMemory;
  int64_t bytes = 0;
  int32_t feed = kNone;
};

// Steps that one lane runs without waiting for anything else.
struct Stage {
  int32_t device = 0;
  Lane lane = Lane::kCompute;
  // Their addresses index `slots`, which indexes the plan's.
  std::vector<Step> steps;
  std::vector<int32_t> step_tasks;
  std::vector<int32_t> slots;
  double seconds = 0;

  // It may be sent once its lane's stage before it has been sent, the stages of other lanes that
  // it needs have ended, and its feeds have arrived. `waits` counts the first two kinds.
  int32_t waits = 0;
  int32_t next_in_lane = kNone;
  std::vector<int32_t> dependents;

  // For a piece of a large copy: how many of the tensor's bytes come up to its end.
  int64_t piece_end = 0;

  // For a whole model: its task, and the slot that stands for a new replica's memory. Its steps
  // have no kernels. Each names one of the outputs, and the last one names the inputs too.
  int32_t call = kNone;
  int32_t replica_slot = kNone;
};

struct Report {
  struct Placement {
    int32_t device = kNone;
    std::string_view rule;
    std::string reason;
    int32_t part_of = kNone;          // A node.
    std::vector<int32_t> split_over;  // The device of each part, if it was split.
  };
  struct Copy {
    int32_t node;
    int32_t source_memory;
    int32_t destination_memory;
    int64_t bytes;
  };

  std::vector<Placement> placement;  // For each node.
  std::vector<std::string> warnings;
  std::vector<std::string> shortcuts;
  std::vector<Copy> copies;
  // Why heavy work fell to the CPU; empty if none did.
  std::string fallback_cause;
  // For work on the CPU that only a run can show to be heavy.
  std::string warning_if_slow;
};

struct Plan {
  // A feed or a constant that the job puts in host memory.
  struct Load {
    int32_t task;
    Address address;
    std::vector<int32_t> readers;  // The stages that wait for a feed.
    int32_t overwriter = kNone;    // The first stage that puts something else in its place.
  };
  // An expendable feed, whose segment an output takes.
  struct OverwrittenFeed {
    int32_t feed;
    int32_t stage;
  };
  struct MemoryUse {
    int64_t bytes = 0;
    int32_t largest_task = kNone;
  };

  // The stages from `first` up to `end` repeat. Those before, each iteration, and those after run
  // one after another, so no stage waits for one in another part.
  struct Loop {
    struct Scalar {
      int32_t output;
      Address address;  // On the host.
    };

    int32_t first = 0;
    int32_t end = 0;
    // Between iterations, a carried output's slot trades its memory with the input's.
    std::vector<std::pair<int32_t, int32_t>> swaps;
    std::vector<Scalar> scalars;
    std::optional<Scalar> until;
  };

  std::shared_ptr<const Program> program;
  std::vector<Slot> slots;
  std::vector<Stage> stages;
  std::vector<Load> loads;
  std::vector<OverwrittenFeed> overwritten_feeds;
  std::vector<Address> outputs;
  std::vector<int32_t> output_devices;
  // The outputs that are a model's strings, in order. Their type here is uint8, with a further axis
  // for the bytes of each string.
  std::vector<int32_t> string_outputs;
  std::optional<Loop> loop;
  std::vector<MemoryUse> memory;  // What each job reserves.
  Report report;
  double predicted_seconds = 0;  // With one iteration.
  // False if pins leave nothing to decide, so that the plan is right under any load.
  bool has_choices = false;

  // Whether an output in this slot has a client's segment to itself.
  bool IsSegment(int32_t slot) const {
    return slots[slot].kind == Slot::Kind::kShared ||
           std::ranges::count(overwritten_feeds, slots[slot].feed, &OverwrittenFeed::feed) > 0;
  }
  bool Repeats(int32_t stage) const { return loop && stage >= loop->first && stage < loop->end; }
};

absl::StatusOr<Plan> MakePlan(const std::shared_ptr<const Program>& program,
                              const PlanOptions& options, const Machine& machine,
                              const Situation& situation);

// The error for a plan that needs more of `memory` than `available`. `cause` ends a sentence.
absl::Status OutOfMemory(const Program& program, const Machine& machine, int32_t memory,
                         const Plan::MemoryUse& use, int64_t available, std::string_view cause);

}  // namespace gpuyard::server
