#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>

#include "server/jobs/idle_slabs.h"
#include "server/jobs/job.h"
#include "server/pool/caches.h"
#include "server/pool/pool.h"

namespace gpuyard::server {

// Moves what lies in GPU memory between stages to the host and back: resident tensors, the inputs
// of waiting jobs, and all the memory of a halted job. It also packs tensors closer together. Each
// call moves a bounded number, and the next goes on from there.
// Use it only from the executor's actions.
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
  // The whole slabs that those are in.
  int64_t IdleSlabBytes(int32_t memory, bool all_caches) const;
  // The part of a memory that nothing can free for a job: its own inputs, and kept caches.
  int64_t FixedBytes(const Job& job, int32_t memory) const;
  bool IsMovingTensorsOf(int32_t gpu) const { return moving_[machine_.MemoryOf(gpu)] > 0; }

  // Starts moving idle tensors off a GPU, those unused for longest first, until `bytes` are freed
  // or none is left. It spares the inputs of `spared`, which may be null. Returns the host memory
  // that it lacked, or 0.
  int64_t Spill(int32_t gpu, int64_t bytes, const Job* spared);
  // Starts moving the idle tensors that the host has no room for to the emptiest GPU that
  // `may_take` them.
  void SpillToOtherGpu(int32_t gpu, const std::function<bool(int32_t gpu)>& may_take);
  bool HasTensorsAway(int32_t gpu) const { return away_.contains(gpu); }
  // Moves more of those back, or with `give_up` leaves them where they are.
  void BringBack(int32_t gpu, bool give_up);
  // Whether all of a GPU's idle tensors have copies on the disk.
  bool HoldsOnlyStoredTensors(int32_t gpu) const;
  // For a job that would fit beside the idle tensors, but for the gaps between them. It starts
  // closing those. Returns the bytes that are lacking if neither that nor waiting can help, or 0.
  int64_t Compact(int32_t memory, int64_t need);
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
  struct Move {
    BlockRef from;
    int64_t bytes;
    int32_t memory;  // A GPU's, unless it is within the host's. For kPeer, the one that it leaves.
    CopyKernel::Direction direction;
    BlockRef to;             // If it is null, Copy makes it.
    int32_t device = kNone;  // Where the tensor is afterwards.
  };
  using OnCopied = absl::AnyInvocable<void(absl::StatusOr<std::vector<Move>>)>;
  struct Relay;
  // A tensor that SpillToOtherGpu has moved. It may have been freed since.
  struct Away {
    std::weak_ptr<const Block> block;
    int64_t bytes;
    int32_t device;
  };

  std::vector<IdleSlab> IdleSlabs(int32_t memory, bool all_caches) const {
    return FindIdleSlabs(machine_, memory, residents_, jobs_, caches_, all_caches);
  }
  void MoveTensors(int32_t memory, std::vector<Move> moves);
  // `on_copied` runs later, once no worker is using any of the blocks.
  void Copy(std::vector<Move> moves, OnCopied on_copied);
  // The same between two GPUs, a piece at a time through the host, so that any two will do.
  void CopyThroughHost(std::vector<Move> moves, OnCopied on_copied);
  void CopyNextPiece(const std::shared_ptr<Relay>& relay);
  absl::Status AllocateCopies(std::vector<Move>& moves);
  // For moves of one memory and direction, which must last until they are done.
  void RunCopies(std::span<const Move> moves, std::function<void(const StageDone&)> on_done);

  Executor& executor_;
  Pool& pool_;
  Residents& residents_;
  const JobTable& jobs_;
  const Machine& machine_;
  const std::function<void()> on_moved_;
  Caches* caches_ = nullptr;
  std::set<std::pair<std::string, std::string>> missed_;  // By owner and id.
  // For each memory, the batches on their way within it, and for a GPU's also from it or to it.
  std::vector<int32_t> moving_;
  std::map<int32_t, std::vector<Away>> away_;  // By the GPU that they left.
};

}  // namespace gpuyard::server
