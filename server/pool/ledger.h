#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include "server/base/executor.h"
#include "server/pool/slab.h"

namespace gpuyard::server {

// Accounts for one memory: the host's, or a GPU's. A large block is a whole slab, and small ones
// share slabs. A slab counts whole while any block is in it. Empty slabs stay cached, since fresh
// memory is slow to get and to touch.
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
    // A host slab takes a descriptor. Past this many slabs large blocks share them too, so that
    // there are never more than about four times as many.
    int64_t many_slabs = std::numeric_limits<int32_t>::max();
  };

  struct Request {
    int64_t bytes = 0;  // A positive multiple of kBufferAlignment.
    uint64_t session = kNoSession;
    bool out_of_turn = false;
    // If the session can have no slab, a block that no client may see will do.
    bool session_is_optional = false;
  };

  Ledger(Executor& executor, Options options) : executor_(executor), options_(std::move(options)) {}

  int64_t capacity() const { return options_.capacity; }
  // The bytes of all blocks, and of the slabs that they are in.
  int64_t live() const { return live_; }
  int64_t taken() const { return taken_; }
  // What outside programs leave of the capacity.
  int64_t limit() const { return std::max<int64_t>(0, options_.capacity - outside_); }
  // The most that one call of Allocate can give: what no slab takes, or else the largest gap.
  int64_t available() const;
  int64_t taken_out_of_turn() const { return taken_out_of_turn_; }
  int64_t cached() const { return held_ - live_; }
  // Whether there are descriptors for more slabs that clients may map.
  bool has_slabs_for_sessions() const { return SlabsInUse() < 2 * options_.many_slabs; }

  // Together the requests must fit in what is available.
  absl::StatusOr<std::vector<BlockRef>> Allocate(std::span<const Request> requests);
  // Gives each of these blocks of one slab a new place, in other slabs' gaps or in a smaller slab.
  // The old slab then takes no more, and goes once it is empty. Gives none if there is no room.
  std::vector<BlockRef> Repack(std::span<const BlockRef> blocks);

  // Sets what outside programs hold or were promised. The cache makes way for it.
  void SetOutside(int64_t bytes);

  // Releases the slabs that have been empty since then.
  void ReleaseIdleSince(Clock::time_point time);
  // Releases a session's slabs, each as soon as it is empty.
  void ReleaseSession(uint64_t session);

  // For a slab that a stuck worker may yet write to. It is released once it is empty.
  void StopReusing(uint64_t slab);
  // Marks every slab lost, after the worker that held them has ended. Reservations stay, since they
  // stand for other processes.
  void LoseAll();

 private:
  struct Entry {
    std::shared_ptr<Slab> slab;
    bool shared = false;  // Its gaps are lent.
    bool reservation = false;
    int64_t live = 0;
    int64_t live_out_of_turn = 0;
    Clock::time_point idle_since;
    std::map<int64_t, int64_t> gaps;  // Sizes by offset.
  };

  struct Loan {
    uint64_t slab;
    int64_t offset;
    int64_t bytes;
    bool out_of_turn;
  };

  // A size, a slab and an offset.
  using Gap = std::tuple<int64_t, uint64_t, int64_t>;
  // A session, whether it is shared, a size and a slab.
  using EmptySlab = std::tuple<uint64_t, bool, int64_t, uint64_t>;

  int64_t SlabsInUse() const { return std::ssize(entries_) - std::ssize(empty_); }
  int64_t SharedSlabBytes() const;
  // `spare` is the room that the other requests leave. Below 0, they all fit in one gap.
  absl::StatusOr<Loan> Place(Request request, int64_t spare);
  // An empty slab of `least` to `most` bytes, or else a new one of `fresh`.
  absl::StatusOr<Entry*> EmptySlabFor(uint64_t session, bool shared, int64_t least, int64_t most,
                                      int64_t fresh);
  absl::StatusOr<Entry*> AddSlab(int64_t bytes, uint64_t session, bool shared);

  // Takes from the smallest gap that is large enough, if there is one.
  std::optional<Loan> TakeGap(int64_t bytes, bool out_of_turn);
  Loan Take(Entry& entry, int64_t gap, int64_t bytes, bool out_of_turn);
  Entry& GiveBack(const Loan& loan);
  // Enters a slab in the totals, or with -1 takes it out.
  void Count(Entry& entry, int64_t sign);
  void SetShared(Entry& entry, bool shared);
  BlockRef Lend(const Loan& loan);
  void Free(const Loan& loan);

  void MakeWayForOutside();
  void Release(Entry& entry);
  void ReleaseIf(const std::function<bool(const Entry&)>& should_release);
  // The oldest first.
  void ReleaseUntil(const std::function<bool()>& is_enough, bool shared_too);

  Executor& executor_;
  const Options options_;
  std::map<uint64_t, Entry> entries_;  // By slab id.
  std::map<uint64_t, Entry*> empty_;   // Likewise, and so oldest first.
  std::set<EmptySlab> empty_by_size_;
  std::set<Gap> gaps_;  // Of the shared slabs that are not empty.
  int64_t live_ = 0;
  int64_t taken_ = 0;
  int64_t taken_out_of_turn_ = 0;
  int64_t held_ = 0;
  int64_t outside_ = 0;
  int64_t recent_peak_ = 0;
};

}  // namespace gpuyard::server
