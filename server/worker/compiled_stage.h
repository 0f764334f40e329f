#pragma once

#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "server/worker/backend.h"

namespace gpuyard::server {

// A stage as one lane runs it. Once it has run on the same memory before, its launches are recorded
// where the back end can, and later runs replay them at a fraction of the cost.
class CompiledStage {
 public:
  // The recordings of all a lane's stages. They take memory on the card, so the oldest give way.
  class Recordings {
   private:
    friend class CompiledStage;

    struct Entry {
      const CompiledStage* stage;
      std::vector<int64_t> memory;  // The slab and offset of each recorded slot.
      bool recorded = false;
      std::vector<Replay> replays;  // For each of the stage's runs of steps. Null if it failed.
      size_t weight = 1;
    };

    void Trim();

    std::list<Entry> entries_;  // The last used is first.
  };

  // `recordings` is null for a stage that will not come again.
  CompiledStage(Backend& backend, Lane lane, std::shared_ptr<const std::vector<Step>> steps,
                Recordings* recordings);
  CompiledStage(const CompiledStage&) = delete;
  ~CompiledStage();

  const std::vector<Step>& steps() const { return *steps_; }
  bool has_run() const { return has_run_; }

  // Compiles and records what it has to, so that this time can be told from that of the work. These
  // two set `step` to the one at fault.
  absl::Status Prepare(const RunStage& run, std::span<std::byte* const> slots, int32_t& step);
  // Must follow Prepare.
  absl::Status Queue(const RunStage& run, std::span<std::byte* const> slots, int32_t& step);

 private:
  struct Range {
    int32_t first = 0;
    int32_t end = 0;
  };

  void FindRecordableRuns();
  absl::Status FindRecording(const RunStage& run, std::span<std::byte* const> slots);
  absl::Status QueueSteps(Range range, const RunStage& run, std::span<std::byte* const> slots,
                          int32_t& step);

  Backend& backend_;
  const Lane lane_;
  const std::shared_ptr<const std::vector<Step>> steps_;
  Recordings* const recordings_;
  std::unordered_map<const Kernel*, CompiledKernel> compiled_;
  std::vector<const CompiledKernel*> kernels_;  // For each step, unless compiling failed.
  std::vector<Range> recordable_;
  // Those steps do not touch the host's memory, which differs from job to job.
  std::vector<int32_t> recorded_slots_;
  bool has_run_ = false;
  std::span<const Replay> replays_;  // For the run that is prepared.
  std::vector<std::byte*> inputs_;   // A member only so that small stages allocate nothing.
};

}  // namespace gpuyard::server
