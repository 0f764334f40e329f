#pragma once

#include <algorithm>
#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "server/jobs/request.h"

namespace gpuyard::server {

// The id of a job that is only being planned.
inline constexpr uint64_t kPlanOnlyId = 0;

struct JobModels;

// Why a job cannot start yet.
struct Wait {
  enum class Kind : uint8_t { kNothing, kMemory, kJobsAhead, kOutsidePrograms, kWithheldGpu };

  Kind kind = Kind::kNothing;
  int32_t memory = kNone;

  bool operator==(const Wait&) const = default;
};

// A job's state, shared by the parts of the scheduler. Stages that a worker has yet to answer keep
// it alive, and with it its memory, even after it has finished.
struct Job {
  enum class State : uint8_t {
    kPlanning,
    kWaiting,  // For its memory: to start, or to go on after it was parked.
    kRunning,
    kHalted,  // It sends no stages, since it is about to start again or its memory is moving.
  };

  // An input that is already in memory.
  using Feed = JobInput::Held;

  // One try at running its plan.
  struct Attempt {
    std::vector<BlockRef> slots;
    // While the job is parked: its slots of GPU memory, and their copies on the host.
    std::vector<std::pair<int32_t, BlockRef>> parked;
    std::vector<int32_t> stage_waits;
    std::vector<int32_t> held_stages;  // Ready, but the job is halted.
    int32_t stages_sent = 0;           // And not yet answered.
    Action on_still;
    // Its stages run in parts: all at once, or those before a loop, in it and after it.
    enum class Part : uint8_t { kBefore, kLoop, kLast } part = Part::kLast;
    int32_t stages_left = 0;          // Of this part.
    int64_t iterations = 0;           // Those that have ended.
    int64_t iterations_per_turn = 1;  // If a worker repeats the loop by itself.
    double seconds_done = 0;          // As predicted.
    std::vector<double> kernel_seconds;
    std::vector<JobResult::Span> spans;
    std::set<int32_t> partial_outputs;  // Those whose segments its client has been given.
    bool begun = false;                 // A stage has been sent.
    bool abandoned = false;             // What its stages still answer means nothing.
    bool overtook = false;              // It took memory that a job ahead of it waits for.
  };

  // What it has left to do on one device.
  struct Work {
    std::array<double, kLaneCount> seconds{};
    int64_t stages = 0;
  };

  uint64_t id = kPlanOnlyId;
  JobRequest request;
  std::shared_ptr<JobObserver> observer;  // Null once it has finished.
  Clock::time_point arrival;
  State state = State::kPlanning;
  std::vector<Feed> feeds;     // For each of the graph's.
  int32_t inputs_loading = 0;  // Named tensors that it waits for, on their way from the disk.

  std::shared_ptr<JobModels> models;  // Null unless it calls any.
  std::vector<int32_t> barred_gpus;   // Those that were booked for others when it was planned.
  PlannedJob planned;
  bool stale = false;     // Its inputs have moved since it was planned.
  bool outdated = false;  // There may be a better plan by now.
  Clock::time_point planned_at;
  bool planned_around = false;  // Plans that avoid the memory of others have been tried.
  std::vector<int64_t> needs;   // The bytes that it must reserve in each memory.
  std::vector<Work> work;
  double seconds_total = 0;

  bool queued = false;
  Wait wait;
  int32_t announced_position = 0;
  double charged_seconds = 0;  // To its user, for its turn in the queue.

  std::optional<Clock::time_point> admission;  // The first.
  // For each streamed feed that has yet to arrive, the stages that wait for it.
  std::vector<const std::vector<int32_t>*> feed_readers;
  std::vector<int64_t> arrived_bytes;  // Of each of those feeds.
  int32_t feeds_left = 0;
  // The stages that overwrite a feed. Once one is sent, the job cannot start again.
  std::vector<int32_t> overwriters;
  bool restartable = true;
  Attempt attempt;

  int32_t failures = 0;  // For lack of memory.
  // The workers that it has lost, and how many of them were running it at the time.
  int32_t workers_lost = 0;
  int32_t workers_lost_running = 0;
  // The memory that the driver refused it, and the error to give if no plan avoids that.
  int32_t refused_memory = kNone;
  absl::Status refusal;
  double gpu_seconds = 0;
  std::vector<std::string> warnings;

  bool finished() const { return observer == nullptr; }
  void Warn(std::string warning) {
    if (std::ranges::count(warnings, warning) == 0) warnings.push_back(std::move(warning));
  }
  bool is_parked() const { return !attempt.parked.empty(); }
  const Plan& plan() const { return *planned.plan; }
  double fraction_done() const {
    return seconds_total > 0 ? attempt.seconds_done / seconds_total : 0;
  }
  double seconds_left() const { return std::max(0.0, seconds_total - attempt.seconds_done); }

  HostBytes BytesAt(Address address, int64_t size) const {
    const BlockRef& block = attempt.slots[address.slot];
    return {block, {block->data() + address.offset, static_cast<size_t>(size)}};
  }
};

using JobRef = std::shared_ptr<Job>;
// The jobs that have yet to finish, by id.
using JobTable = std::unordered_map<uint64_t, JobRef>;

}  // namespace gpuyard::server
