#pragma once

#include <array>
#include <deque>
#include <memory>
#include <vector>

#include "server/base/executor.h"
#include "server/pool/ledger.h"
#include "server/pool/worker.h"

namespace gpuyard::server {

// The devices, their memory and their workers. A worker starts on first use, and a GPU's exits when
// long idle, so that nothing of ours stays on a GPU that we do not use.
// A GPU's worker may have other GPUs' slabs open. It closes them before their own worker frees them
// or is told to go, and stages that would allocate in their place are held back until then.
// Use it only from the executor's actions; the inventory may be read from anywhere.
class Pool {
 public:
  static constexpr std::chrono::seconds kCacheLifetime{20};
  static constexpr std::chrono::minutes kIdleGpuWorkerLifetime{5};

  Pool(Executor& executor, Inventory inventory, WorkerLauncher launcher);

  const Inventory& inventory() const { return inventory_; }
  Ledger& LedgerOf(int32_t device) { return *ledgers_[std::min(device, first_cpu_)]; }
  Ledger& host_ledger() { return *ledgers_.back(); }
  int WorkerPid(int32_t device) const;
  // How many of its workers have ended without being told to.
  int64_t WorkerFaults(int32_t device) const { return devices_[device].faults; }

  // Called whenever a ledger gains room.
  void SetOnMemoryFreed(std::function<void()> callback) { on_memory_freed_ = std::move(callback); }

  // Called with each device whose worker has just been started.
  void SetOnWorkerStarted(std::function<void(int32_t, Worker&)> callback) {
    on_worker_started_ = std::move(callback);
  }

  // Called when a worker fails, and when one that was killed does not go. Its stages fail after
  // that.
  void SetOnFault(std::function<void(int32_t device, const std::string& cause)> callback) {
    on_fault_ = std::move(callback);
  }
  // Whether a worker of the device was killed long ago and is still there.
  bool IsStuck(int32_t device) const { return !devices_[device].stuck.empty(); }

  // Starts a device's worker ahead of its first stage.
  void Warm(int32_t device) { WorkerFor(device).IgnoreError(); }
  // Starts a worker for a model's replica, which is supervised like the devices' own. It lasts
  // until `on_exit`.
  absl::StatusOr<Worker*> StartReplica(const WorkerLauncher& launcher, int32_t device,
                                       std::function<void(const StageDone&)> on_exit);
  void Run(int32_t device, Lane lane, StageOrder order);
  // Prepares an order for a replica, which cannot allocate or export its card's slabs. `run` gets
  // it once the card's worker has done so. If that fails, the order is answered instead.
  void ShareWithReplica(int32_t device, StageOrder order, absl::AnyInvocable<void(StageOrder)> run);
  // Why replicas get their tensors through the host; empty while they can open the card's memory.
  const std::string& SharingFault(int32_t device) const { return devices_[device].sharing_fault; }
  void Cancel(int32_t device, Lane lane, uint64_t job);
  // Answers an order that no worker will get.
  void Answer(StageOrder order, StageDone done);
  bool RunsCancelledStage(int32_t device) const;
  // A GPU's worker, if it is long at such a stage; otherwise null.
  const Worker* OverdueWorker(int32_t gpu) const;
  // Kills that worker, which loses what is still in its memory. It is no fault of the GPU's.
  void Replace(int32_t gpu);

  // Retires a GPU's worker, which loses what is still in its memory. Posts `on_gone` once all the
  // GPU's workers have exited, and no other has its memory open.
  void Vacate(int32_t gpu, Action on_gone);
  // Posts `on_done` once the slabs that the GPU's ledger has released so far are really free.
  void Flush(int32_t gpu, Action on_done);

  // Call these two once a second.
  void ReleaseIdle();
  void Supervise(int64_t hang_seconds);
  // Ends every worker, by force if need be.
  void Shutdown(Action on_done);

 private:
  struct DeviceState {
    Worker* worker = nullptr;
    Clock::time_point last_used;
    int64_t faults = 0;
    std::string sharing_fault;

    // Memory that a GPU's ledger counts as free lingers while other workers close it, and while
    // retired workers exit.
    int32_t closing = 0;
    std::vector<uint64_t> to_free;
    std::vector<Worker*> retired;
    std::vector<Worker*> stuck;  // Among those.
    std::array<std::deque<StageOrder>, kLaneCount> held;
    std::vector<Action> on_settled;

    bool Settled() const { return closing == 0 && retired.empty(); }
  };

  absl::StatusOr<Worker*> WorkerFor(int32_t device);
  void Send(int32_t device, Lane lane, StageOrder order);
  // `own` is the GPU whose memory the order's own worker holds, if any.
  void DistrustDyingPeers(std::optional<int32_t> own, StageOrder& order);
  void ReleaseHostSlab(const Slab& slab);
  void ReleaseGpuSlab(int32_t gpu, const Slab& slab);
  void CloseImport(int32_t gpu, Worker& importer, uint64_t slab);
  // Does whatever the device no longer has to wait with.
  void Proceed(int32_t device);
  void OnExit(int32_t device, Worker& worker, const StageDone& failure);
  void Abandon(Worker& worker);
  // Leaves the device without the worker that it has.
  void Detach(int32_t device);
  void Retire(int32_t device);

  Executor& executor_;
  const Inventory inventory_;
  const WorkerLauncher launcher_;
  int32_t first_cpu_ = 0;
  std::vector<std::unique_ptr<Ledger>> ledgers_;  // Each GPU's, then the host's.
  std::vector<DeviceState> devices_;
  std::vector<std::shared_ptr<Worker>> workers_;  // All that have yet to exit.
  std::function<void()> on_memory_freed_ = [] {};
  std::function<void(int32_t, Worker&)> on_worker_started_ = [](int32_t, Worker&) {};
  std::function<void(int32_t, const std::string&)> on_fault_ = [](int32_t, const std::string&) {};
  bool shutting_down_ = false;
  Action on_shut_down_;
};

}  // namespace gpuyard::server
