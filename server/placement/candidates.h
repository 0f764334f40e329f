// The devices that each task may use: its constraint, less the devices that others have taken or
// that could not hold it, plus the CPU where the work is too small for a GPU.
#pragma once

#include <absl/functional/function_ref.h>

#include <string>
#include <vector>

#include "server/placement/constraints.h"

namespace gpuyard::server {

// How far a job goes for devices. It goes further where nothing nearer will do.
enum class Reach : uint8_t { kFree, kUsedOutside, kWithheld };

Reach ReachOf(const DeviceModel& device);

// The device that holds a source before the job starts. One that the job loads counts as CPU:0's.
int32_t HomeOf(const Task& source, const PlanOptions& options, const Machine& machine);

// The bytes of a memory that the job can count on.
int64_t AvailableBytes(const Machine& machine, const Situation& situation, int32_t memory);

// The share of a copy into or out of the job that one run of its graph pays for.
double CopyShare(const PlanOptions& options);

// The bytes of the task's inputs for which `counts` is true, each once.
int64_t DistinctInputBytes(const Program& program, const Task& task,
                           absl::FunctionRef<bool(int32_t)> counts);

// Anyone would want a GPU for this much work. It is about a product of two 400 by 400 matrices.
inline constexpr double kHeavyFlops = 1e8;

// The work that no hint constrains.
struct UnpinnedWork {
  int64_t tasks = 0;
  int32_t heaviest = kNone;
  bool heavy = false;  // Whether anyone would want a GPU for it.
};
UnpinnedWork MeasureUnpinnedWork(const Program& program, const Constraints& constraints);

// Whether a model's ops must go to the GPUs where its replica has their weights.
enum class Weights : uint8_t { kStay, kMayMove };

class Candidates {
 public:
  // The tasks of a colocation group that compute and have no device of their own.
  struct Group {
    int32_t leader = kNone;   // The first of them, if there are any.
    int32_t devices = kNone;  // An index of `sets_`.
    // Where the work is too small for a GPU: what the leader's copies there and back would take.
    double copy_seconds = 0;
    // A device that was left out because it could not hold one of the tasks, and what that needs.
    int32_t too_full = kNone;
    int64_t needed_bytes = 0;
    bool with_weights = false;  // It goes to the GPU where a model's replica has its weights.
    bool has_call = false;      // A whole model's replica belongs on a GPU, however small the call.
  };

  Candidates(const Program& program, const Constraints& constraints, const PlanOptions& options,
             const Machine& machine, const Situation& situation, Reach reach, Weights weights);

  const Group& group(int32_t index) const { return groups_[index]; }
  const std::vector<int32_t>& DevicesOf(const Group& group) const { return sets_[group.devices]; }
  // For a source with a hint that nothing else places.
  std::vector<int32_t> ForSource(const Task& source) const;

  // Whether anything was left to decide, before devices were left out.
  bool had_choices() const { return had_choices_; }
  // Why unpinned work gets no GPU; empty if it does.
  const std::string& no_gpu_cause() const { return no_gpu_cause_; }

 private:
  std::vector<int32_t> WithinReach(std::vector<int32_t> devices) const;
  int32_t Intern(std::vector<int32_t> devices);
  void ChooseForUnpinned();
  void MeasureCpuSeconds();
  void Start(int32_t leader, Group& group);
  bool IsTooSmallForGpu(int32_t leader, Group& group) const;
  bool MayBeOnHost(int32_t index) const;
  int64_t NeededBytes(const Task& task, int32_t memory) const;
  void KeepWithWeights(const Task& task, Group& group);
  void DropTooFull(const Task& task, Group& group);

  const Program& program_;
  const Constraints& constraints_;
  const PlanOptions& options_;
  const Machine& machine_;
  const Situation& situation_;
  Reach reach_;
  int64_t least_available_;

  std::vector<std::vector<int32_t>> sets_;
  std::vector<int32_t> set_of_constraint_;
  int32_t set_for_small_work_ = kNone;
  int32_t usable_gpus_ = 0;
  std::vector<int32_t> readers_;  // How often each task is read.
  std::vector<Group> groups_;
  // On the CPU: the longest way from each task to an output, and each group's work.
  std::vector<double> remaining_seconds_;
  std::vector<double> group_seconds_;
  bool had_choices_ = false;
  std::string no_gpu_cause_;
};

}  // namespace gpuyard::server
