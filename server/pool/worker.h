#pragma once

#include <absl/functional/any_invocable.h>

#include <array>
#include <deque>
#include <unordered_set>

#include "server/base/lru_cache.h"
#include "server/pool/slab.h"
#include "server/pool/worker_link.h"

namespace gpuyard::server {

struct StageOrder {
  uint64_t job = 0;
  uint64_t nonce = 0;
  uint32_t iteration = 0;
  uint64_t key = 0;  // The same for equal steps, or 0 if they will not come again.
  std::shared_ptr<const std::vector<Step>> steps;
  std::vector<const Block*> blocks;  // For its slots. They must stay reserved until it is done.
  // Always called, and never before the worker has finished with the blocks.
  absl::AnyInvocable<void(const StageDone&)> on_done;
};

// One life of a device's worker: what it has been told, and what it has yet to answer.
// Use it only from the executor's actions.
class Worker {
 public:
  // `on_exit` runs before the stages that were left unanswered fail. It may destroy the worker.
  static absl::StatusOr<std::unique_ptr<Worker>> Launch(
      const WorkerLauncher& launcher, const DeviceInfo& device,
      std::function<void(Worker&, const std::string& cause)> on_exit);

  WorkerLink& link() { return *link_; }

  void Run(Lane lane, StageOrder order);
  void Cancel(Lane lane, uint64_t job) { link_->Send(lane, CancelJob{job}, -1); }
  void Release(const Slab& slab);

 private:
  // Bounds the memory of a lane's compiled stages.
  static constexpr int64_t kMaxCachedSteps = int64_t{1} << 18;

  struct LaneState {
    std::unordered_set<uint64_t> slabs;
    LruCache<uint64_t, bool> stages{kMaxCachedSteps};
    std::deque<absl::AnyInvocable<void(const StageDone&)>> unanswered;
  };

  void OnStageDone(Lane lane, const StageDone& done);
  void OnExit(const std::string& ending);

  std::unique_ptr<WorkerLink> link_;
  std::function<void(Worker&, const std::string&)> on_exit_;
  std::array<LaneState, kLaneCount> lanes_;
  std::string fatal_error_;
};

}  // namespace gpuyard::server
