#pragma once

#include <functional>
#include <set>
#include <unordered_set>

#include "server/jobs/caches.h"
#include "server/jobs/job.h"
#include "server/pool/pool.h"

namespace gpuyard::server {

// Moves what lies in GPU memory between stages to the host and back: resident tensors, the inputs
// of waiting jobs, and all the memory of a halted job. Use it only from the executor's actions.
class Mover {
 public:
  using OnMoved = absl::AnyInvocable<void(const absl::Status&)>;

  // `on_moved` runs after tensors have moved, and the jobs that wait to read them are marked stale.
  Mover(Executor& executor, Pool& pool, Residents& residents, const JobTable& jobs,
        const Machine& machine, std::function<void()> on_moved);

  // They must outlive this. There are none until then.
  void SetCaches(Caches& caches) { caches_ = &caches; }
  bool EvictCaches(int32_t memory, int64_t bytes, Caches::Urgency urgency) {
    return caches_ != nullptr && caches_->Evict(memory, bytes, urgency);
  }

  // What no waiting would free of a memory: resident tensors, the inputs of jobs not running, and
  // kept caches. With `all_caches`, the other caches too.
  int64_t IdleBytes(int32_t memory, bool all_caches = false) const;
  // The part of a memory that nothing can free for a job: its own inputs, and kept caches.
  int64_t FixedBytes(const Job& job, int32_t memory) const;
  bool IsMovingTensorsOf(int32_t gpu) const { return moving_[gpu] > 0; }

  // Starts moving idle tensors off a GPU, those unused for longest first, until `bytes` are freed
  // or none is left. It spares the inputs of `spared`, which may be null. Returns the host memory
  // that it lacked, or 0.
  int64_t Spill(int32_t gpu, int64_t bytes, const Job* spared);
  // Notes the spilled tensors that a job had to copy to the GPUs that they came from.
  void NoteMissed(const Job& job);
  // Brings those back, where `has_room` allows.
  void BringHome(const std::function<bool(int32_t gpu, int64_t bytes)>& has_room);

  // Frees a running job's memory on a GPU, if it has no more use for it.
  bool LeaveIfDoneWith(Job& job, int32_t gpu) const;
  // The host memory that parking a running job takes.
  static int64_t BytesToPark(const Job& job);
  // These two need that much memory, and the job's `needs`, to be available.
  void Park(const JobRef& job, OnMoved on_parked);
  void Unpark(const JobRef& job, OnMoved on_back);

 private:
  struct Tensor {
    BlockRef block;
    int64_t bytes;
    Clock::time_point last_used;
  };
  struct Move {
    BlockRef from;
    int64_t bytes;
    int32_t gpu;
    bool to_host;
  };
  using OnCopied = absl::AnyInvocable<void(absl::StatusOr<std::vector<BlockRef>>)>;

  std::vector<Tensor> IdleTensors(int32_t memory) const;
  int64_t BytesWithCaches(std::unordered_set<const Block*> blocks, int32_t memory,
                          bool all_caches) const;
  void MoveTensor(const Move& move);
  // Copies each to a new block. `on_copied` runs later, once no worker is using any of them.
  void Copy(std::vector<Move> moves, OnCopied on_copied);

  Executor& executor_;
  Pool& pool_;
  Residents& residents_;
  const JobTable& jobs_;
  const Machine& machine_;
  const std::function<void()> on_moved_;
  Caches* caches_ = nullptr;
  std::set<std::pair<std::string, std::string>> missed_;  // By owner and id.
  std::vector<int32_t> moving_;  // For each GPU, the tensors on their way from or to it.
};

}  // namespace gpuyard::server
