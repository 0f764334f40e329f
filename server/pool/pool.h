#pragma once

#include <memory>
#include <vector>

#include "server/base/executor.h"
#include "server/pool/ledger.h"
#include "server/pool/worker.h"

namespace gpuyard::server {

// The devices, their memory and their workers. A worker starts on first use, and a GPU's exits when
// long idle, so that nothing of ours stays on a GPU that we do not use.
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

  // Called whenever a ledger gains room.
  void SetOnMemoryFreed(std::function<void()> callback) { on_memory_freed_ = std::move(callback); }

  // Starts a device's worker ahead of its first stage.
  void Warm(int32_t device) { WorkerFor(device).IgnoreError(); }
  void Run(int32_t device, Lane lane, StageOrder order);
  void Cancel(int32_t device, Lane lane, uint64_t job);

  // Call it about once a second.
  void ReleaseIdle();
  // Ends every worker, by force if need be.
  void Shutdown(Action on_done);

 private:
  struct DeviceState {
    Worker* worker = nullptr;
    Clock::time_point last_used;
  };

  absl::StatusOr<Worker*> WorkerFor(int32_t device);
  void OnExit(int32_t device, Worker& worker, const std::string& cause);
  // Leaves the device without a worker, and returns the one that it had.
  Worker* Detach(int32_t device);
  void Retire(int32_t device);

  Executor& executor_;
  const Inventory inventory_;
  const WorkerLauncher launcher_;
  int32_t first_cpu_ = 0;
  std::vector<std::unique_ptr<Ledger>> ledgers_;  // Each GPU's, then the host's.
  std::vector<DeviceState> devices_;
  std::vector<std::shared_ptr<Worker>> workers_;  // All that have yet to exit.
  std::function<void()> on_memory_freed_ = [] {};
  bool shutting_down_ = false;
  Action on_shut_down_;
};

}  // namespace gpuyard::server
