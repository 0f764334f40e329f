#pragma once

#include <absl/functional/any_invocable.h>

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <unordered_set>

#include "server/base/executor.h"
#include "server/base/lru_cache.h"
#include "server/pool/slab.h"
#include "server/pool/worker_link.h"

namespace gpuyard::server {

// Why a stage fails if one of its slabs was lost.
inline constexpr char kLostDataCause[] = "a worker died while it held this job's data";
inline constexpr char kReplacedCause[] = "its worker was replaced, to stop a cancelled job";

struct StageOrder {
  uint64_t job = 0;
  uint64_t nonce = 0;
  uint32_t iteration = 0;
  uint64_t key = 0;  // The same for equal steps, or 0 if they will not come again.
  std::shared_ptr<const std::vector<Step>> steps;
  std::vector<const Block*> blocks;  // For its slots. They must stay reserved until it is done.
  // Always called, and never before the worker has finished with the blocks.
  absl::AnyInvocable<void(const StageDone&)> on_done;
  double predicted_seconds = 0;
  bool self_test = false;
  bool exports = false;  // Its device memory is about to be opened by a replica.
  std::optional<Repetition> repetition;
  // For a model's replica, in place of steps.
  std::shared_ptr<const WorkerRequest> request;
};

// One life of a device's worker: what it has been told, and what it has yet to answer. Its exit
// answers everything. Use it only from the executor's actions.
class Worker {
 public:
  using OnExited = std::function<void(Worker&, const StageDone& failure)>;
  // Gets nothing if the worker exits first.
  using OnCalibrated = std::function<void(const std::optional<Calibration>&)>;

  // `on_exit` runs before the stages that were left unanswered fail. It may destroy the worker.
  static absl::StatusOr<std::unique_ptr<Worker>> Launch(const WorkerLauncher& launcher,
                                                        int32_t device, const DeviceInfo& info,
                                                        OnExited on_exit);

  WorkerLink& link() { return *link_; }
  int32_t device() const { return device_; }
  // It runs one model whole, beside the device's own worker.
  bool is_replica = false;

  // Its stages fail with `failure` once it has gone. Only the first call counts.
  void Kill(StageDone failure);
  // Call it once a second. It kills a worker that hangs, and one that is overdue unless it holds a
  // GPU's tensors. Returns true, once, if a killed worker has not gone.
  bool Supervise(int64_t hang_seconds);
  // For such a worker: fails its stages now. It may yet write to the host slabs that it has mapped.
  void Abandon();
  std::vector<uint64_t> MappedSlabs() const;

  void Run(Lane lane, StageOrder order);
  void Cancel(Lane lane, uint64_t job);
  bool RunsCancelledStage() const;
  // Whether it is long at a cancelled stage. Nothing but its end can stop a kernel.
  bool IsOverdue() const;
  // Whether a stage of the job has been sent behind that one.
  bool HoldsUp(uint64_t job) const;
  void Measure(const Calibrate& request, OnCalibrated on_calibrated);

  void Unmap(uint64_t host_slab);
  void Free(uint64_t own_slab);
  // Runs `on_freed` once all that it has been told to free is really gone.
  void AwaitFrees(Action on_freed);

  // The slabs of another worker that it has open, and has yet to be told to close.
  std::vector<uint64_t> ImportsFrom(int32_t gpu) const;
  bool Imports(uint64_t slab) const { return imports_.contains(slab); }
  // Closes one of them, after the stages that use it.
  void Close(uint64_t slab, Action on_closed);

 private:
  // Bounds the memory of a lane's compiled stages.
  static constexpr int64_t kMaxCachedSteps = int64_t{1} << 18;

  struct SentStage {
    absl::AnyInvocable<void(const StageDone&)> on_done;
    // Its blocks keep these alive.
    std::vector<Slab*> exports;
    std::vector<const Slab*> imports;
    uint64_t job = 0;
    double predicted_seconds = 0;
    bool cancelled = false;
  };

  struct LaneState {
    std::unordered_set<uint64_t> slabs;
    LruCache<uint64_t, bool> stages{kMaxCachedSteps};
    std::deque<SentStage> unanswered;
    // Counted, not timed, so that a server that was suspended blames no worker.
    int64_t silent_seconds = 0;
    bool overdue = false;
  };

  Binding Bind(Lane lane, const Block& block, bool exports, SentStage& stage);
  // The lane that is least often busy for long.
  Lane FenceLane() const { return is_replica ? Lane::kCompute : Lane::kDownload; }
  // Freeing waits for the whole device, so it would stop the copies that save an overdue worker's
  // tensors. It is put off until the worker has caught up.
  void SendFreeing(Lane lane, WorkerRequest request);
  bool InUse(uint64_t imported_slab) const;
  void CloseUnused();
  void OnStageDone(Lane lane, StageDone done);
  void OnFence();
  void OnExit(const std::string& ending);
  // Takes all that it has yet to answer, and gives an action that fails it.
  Action TakeUnanswered(StageDone failure);

  int32_t device_ = 0;
  bool is_gpu_ = false;
  bool has_peers_ = false;
  std::unique_ptr<WorkerLink> link_;
  OnExited on_exit_;
  OnCalibrated on_calibrated_;
  std::array<LaneState, kLaneCount> lanes_;
  std::map<uint64_t, int32_t> imports_;  // Each slab's GPU.
  std::map<uint64_t, Action> closing_;   // Imported slabs that stages still use.
  std::deque<Action> fences_;
  std::vector<std::pair<Lane, WorkerRequest>> put_off_;
  std::optional<StageDone> failure_;  // Why it is being killed.
  int64_t seconds_since_kill_ = 0;
};

}  // namespace gpuyard::server
