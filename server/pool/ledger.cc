#include "server/pool/ledger.h"

#include <algorithm>

#include "common/status_macros.h"
#include "server/protocol/kernel.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kSmallBlockBytes = int64_t{1} << 20;
constexpr int64_t kSmallSlabBytes = int64_t{8} << 20;

}  // namespace

absl::StatusOr<std::vector<BlockRef>> Ledger::Allocate(std::span<const Request> requests) {
  int64_t spare = available();
  for (const Request& request : requests) spare -= request.bytes;
  recent_peak_ = std::max(recent_peak_, limit() - spare);
  std::vector<BlockRef> blocks;
  blocks.reserve(requests.size());
  for (const Request& request : requests) {
    const bool small = request.bytes < kSmallBlockBytes && request.session == kNoSession;
    ASSIGN_OR_RETURN(blocks.emplace_back(),
                     small ? AllocateSmall(request) : AllocateWhole(request, spare));
  }
  return blocks;
}

absl::StatusOr<BlockRef> Ledger::AllocateSmall(const Request& request) {
  const int64_t bytes = request.bytes;
  for (Entry* entry : small_) {
    const auto gap =
        std::ranges::find_if(entry->gaps, [&](auto& it) { return it.second >= bytes; });
    if (gap == entry->gaps.end()) continue;
    // From the gap's end, which leaves its key as it is.
    const int64_t offset = gap->first + (gap->second -= bytes);
    if (gap->second == 0) entry->gaps.erase(gap);
    return Lend(*entry, offset, bytes, request.out_of_turn);
  }
  ASSIGN_OR_RETURN(Entry* const added, AddSlab(kSmallSlabBytes, kNoSession));
  added->for_small_blocks = true;
  added->gaps[0] = kSmallSlabBytes - bytes;
  small_.push_back(added);
  return Lend(*added, kSmallSlabBytes - bytes, bytes, request.out_of_turn);
}

absl::StatusOr<BlockRef> Ledger::AllocateWhole(const Request& request, int64_t& spare) {
  const int64_t rounded = RoundUp(request.bytes, options_.granule);
  const int64_t fresh = std::min(rounded, request.bytes + spare);
  const int64_t most = std::min(rounded + rounded / 4, request.bytes + spare);
  Entry* best = nullptr;
  for (auto& [id, entry] : entries_) {
    const int64_t size = entry.slab->bytes;
    if (entry.live == 0 && !entry.for_small_blocks && entry.slab->session == request.session &&
        size >= request.bytes && size <= most && (best == nullptr || size < best->slab->bytes)) {
      best = &entry;
    }
  }
  if (best == nullptr) {
    // The cache may fill up to twice what jobs have lately needed at once, so that a few kinds of
    // job can take turns.
    const int64_t most_held = 2 * recent_peak_ - fresh;
    ReleaseIf([&](const Entry& entry) { return held_ > most_held && !entry.for_small_blocks; });
    ASSIGN_OR_RETURN(best, AddSlab(fresh, request.session));
  }
  spare -= best->slab->bytes - request.bytes;
  return Lend(*best, 0, best->slab->bytes, request.out_of_turn);
}

absl::StatusOr<Ledger::Entry*> Ledger::AddSlab(int64_t bytes, uint64_t session) {
  ReleaseIf([&](const Entry&) { return held_ + bytes > limit(); });
  ASSIGN_OR_RETURN(std::shared_ptr<Slab> slab,
                   options_.on_host ? Slab::OnHost(bytes, session) : Slab::OnDevice(bytes));
  held_ += bytes;
  slab->worth_caching = session != kReservation;
  Entry& entry = entries_[slab->id];
  entry.slab = std::move(slab);
  return &entry;
}

BlockRef Ledger::Lend(Entry& entry, int64_t offset, int64_t bytes, bool out_of_turn) {
  entry.live += bytes;
  live_ += bytes;
  if (out_of_turn) live_out_of_turn_ += bytes;
  return {new Block{entry.slab, offset, bytes}, [this, out_of_turn](const Block* block) {
            // The slab is let go first, so that its slow end never falls to the executor.
            const Loan loan{block->slab->id, block->offset, block->bytes, out_of_turn};
            delete block;
            executor_.Post([this, loan] { Free(loan); });
          }};
}

void Ledger::Free(const Loan& block) {
  const auto found = entries_.find(block.slab);
  // A lost slab has already left the books.
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  entry.live -= block.bytes;
  live_ -= block.bytes;
  if (block.out_of_turn) live_out_of_turn_ -= block.bytes;
  if (entry.live == 0) entry.idle_since = executor_.Now();
  if (entry.for_small_blocks) {
    auto next = entry.gaps.upper_bound(block.offset);
    int64_t size = block.bytes;
    if (next != entry.gaps.end() && next->first == block.offset + size) {
      size += next->second;
      next = entry.gaps.erase(next);
    }
    const auto before = next == entry.gaps.begin() ? entry.gaps.end() : std::prev(next);
    if (before != entry.gaps.end() && before->first + before->second == block.offset) {
      before->second += size;
    } else {
      entry.gaps.emplace_hint(next, block.offset, size);
    }
  }
  if (!entry.for_small_blocks && !entry.slab->worth_caching) {
    ReleaseIf([&](const Entry& it) { return it.slab->id == block.slab; });
  }
  MakeWayForOutside();
  options_.on_block_freed();
}

void Ledger::SetOutside(int64_t bytes) {
  const bool gains_room = bytes < outside_;
  outside_ = bytes;
  MakeWayForOutside();
  if (gains_room) options_.on_block_freed();
}

void Ledger::MakeWayForOutside() {
  if (outside_ > 0 && held_ > limit()) ReleaseIf([&](const Entry&) { return held_ > limit(); });
}

void Ledger::ReleaseIf(const std::function<bool(const Entry&)>& should_release) {
  for (auto it = entries_.begin(); it != entries_.end();) {
    Entry& entry = it->second;
    if (entry.live > 0 || !should_release(entry)) {
      ++it;
      continue;
    }
    held_ -= entry.slab->bytes;
    std::erase(small_, &entry);
    options_.on_slab_released(*entry.slab);
    if (options_.on_host) executor_.Offload([slab = std::move(entry.slab)] {});
    it = entries_.erase(it);
  }
}

void Ledger::ReleaseIdleSince(Clock::time_point time) {
  const int64_t before = held_;
  ReleaseIf([&](const Entry& entry) { return entry.idle_since <= time; });
  if (held_ < before) recent_peak_ = std::min(recent_peak_, held_);
}

void Ledger::ReleaseSession(uint64_t session) {
  for (auto& [id, entry] : entries_) {
    if (entry.slab->session == session) entry.slab->worth_caching = false;
  }
  ReleaseIf([&](const Entry& entry) { return entry.slab->session == session; });
}

void Ledger::StopReusing(uint64_t slab) {
  const auto found = entries_.find(slab);
  if (found == entries_.end()) return;
  found->second.slab->worth_caching = false;
  found->second.for_small_blocks = false;
  std::erase(small_, &found->second);
  ReleaseIf([&](const Entry& entry) { return entry.slab->id == slab; });
}

void Ledger::LoseAll() {
  for (auto& [id, entry] : entries_) entry.slab->lost = true;
  entries_.clear();
  small_.clear();
  live_ = live_out_of_turn_ = held_ = recent_peak_ = 0;
  options_.on_block_freed();
}

}  // namespace gpuyard::server
