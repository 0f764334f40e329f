#pragma once

#include <deque>
#include <map>

#include "server/base/executor.h"
#include "server/pool/slab.h"
#include "server/pool/worker_link.h"

namespace gpuyard::server {

// A replica for running whole: a process that holds one model in ONNX Runtime. Calls take turns
// with it, so that a crash fails only the one that caused it.
// Use it only from the executor's actions.
class ModelWorker {
 public:
  using OnAnswer = absl::AnyInvocable<void(StageDone)>;
  // Gets false if the worker has stopped instead.
  using OnTurn = absl::AnyInvocable<void(bool)>;

  // `reservation` stands for its memory, and is held until the process has gone. The worker keeps
  // itself alive until then.
  static absl::StatusOr<std::shared_ptr<ModelWorker>> Start(Executor& executor,
                                                            const WorkerLauncher& launcher,
                                                            int32_t device, const DeviceInfo& info,
                                                            BlockRef reservation);

  ModelWorker(Executor& executor, int32_t device, BlockRef reservation)
      : executor_(executor), device_(device), reservation_(std::move(reservation)) {}

  int32_t device() const { return device_; }
  // Null once it has gone.
  const BlockRef& reservation() const { return reservation_; }
  bool usable() const { return !stopping_; }
  int pid() const { return link_->pid(); }

  void AwaitTurn(OnTurn on_turn);
  void EndTurn();
  // These two are for whoever has the turn. If the worker dies, the answer is kFatal.
  HostPlace Share(const Block& block, int64_t offset, int64_t bytes);
  void Ask(const WorkerRequest& request, OnAnswer on_answer);

  // It takes no more calls, and exits after the one that it is on.
  void Stop();
  void Kill();
  // Call it once a second. It kills a worker that has been at one request for this long.
  void Supervise(int64_t hang_seconds);

  bool loaded = false;
  std::vector<std::string> cpu_ops;
  Clock::time_point last_used;

 private:
  void OnExit(const std::string& ending);

  Executor& executor_;
  const int32_t device_;
  BlockRef reservation_;
  std::unique_ptr<WorkerLink> link_;
  std::shared_ptr<ModelWorker> self_;
  std::map<uint64_t, std::weak_ptr<Slab>> mapped_;
  std::deque<OnTurn> waiting_;
  OnAnswer on_answer_;
  std::string ending_;
  int64_t silent_seconds_ = 0;
  bool in_turn_ = false;
  bool stopping_ = false;
};

}  // namespace gpuyard::server
