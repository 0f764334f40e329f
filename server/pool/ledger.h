#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "server/base/executor.h"
#include "server/pool/slab.h"

namespace gpuyard::server {

// Accounts for one memory: the host's, or a GPU's. A large block is a whole slab, and small ones
// share slabs. Empty slabs stay cached, since fresh memory is slow to get and to touch.
// Use it only from the executor's actions. It must outlive its blocks.
class Ledger {
 public:
  struct Options {
    int64_t capacity = 0;
    bool on_host = false;
    std::function<void()> on_block_freed;
    // Workers must let go of it too.
    std::function<void(const Slab&)> on_slab_released;
    // What the allocator beneath rounds a slab up to.
    int64_t granule = 1;
  };

  struct Request {
    int64_t bytes = 0;  // A positive multiple of kBufferAlignment.
    uint64_t session = kNoSession;
    bool out_of_turn = false;
  };

  Ledger(Executor& executor, Options options) : executor_(executor), options_(std::move(options)) {}

  int64_t capacity() const { return options_.capacity; }
  int64_t live() const { return live_; }
  // What outside programs leave of the capacity.
  int64_t limit() const { return std::max<int64_t>(0, options_.capacity - outside_); }
  int64_t available() const { return std::max<int64_t>(0, limit() - live_); }
  int64_t live_out_of_turn() const { return live_out_of_turn_; }
  int64_t cached() const { return held_ - live_; }

  // Together the requests must fit in what is available.
  absl::StatusOr<std::vector<BlockRef>> Allocate(std::span<const Request> requests);

  // Sets what outside programs hold or were promised. The cache makes way for it.
  void SetOutside(int64_t bytes);

  // Releases the slabs that have been empty since then.
  void ReleaseIdleSince(Clock::time_point time);
  // Releases a session's slabs, each as soon as it is empty.
  void ReleaseSession(uint64_t session);

  // For a slab that a stuck worker may yet write to. It is released once it is empty.
  void StopReusing(uint64_t slab);
  // Marks every slab lost, after the worker that held them has ended.
  void LoseAll();

 private:
  struct Entry {
    std::shared_ptr<Slab> slab;
    bool for_small_blocks = false;
    int64_t live = 0;
    Clock::time_point idle_since;
    std::map<int64_t, int64_t> gaps;  // Sizes by offset.
  };

  struct Loan {
    uint64_t slab;
    int64_t offset;
    int64_t bytes;
    bool out_of_turn;
  };

  absl::StatusOr<BlockRef> AllocateSmall(const Request& request);
  // May take up to `spare` more than it needs, and then lowers that.
  absl::StatusOr<BlockRef> AllocateWhole(const Request& request, int64_t& spare);
  absl::StatusOr<Entry*> AddSlab(int64_t bytes, uint64_t session);
  BlockRef Lend(Entry& entry, int64_t offset, int64_t bytes, bool out_of_turn);
  void Free(const Loan& block);
  void MakeWayForOutside();
  void ReleaseIf(const std::function<bool(const Entry&)>& should_release);

  Executor& executor_;
  const Options options_;
  std::map<uint64_t, Entry> entries_;  // By slab id, and so oldest first.
  std::vector<Entry*> small_;
  int64_t live_ = 0;
  int64_t live_out_of_turn_ = 0;
  int64_t held_ = 0;
  int64_t outside_ = 0;
  int64_t recent_peak_ = 0;
};

}  // namespace gpuyard::server
