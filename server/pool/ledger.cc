#include "server/pool/ledger.h"

#include <algorithm>

#include "common/status_macros.h"
#include "server/protocol/kernel.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kSmallBlockBytes = int64_t{1} << 20;
constexpr int64_t kLeastSharedSlabBytes = int64_t{2} << 20;
constexpr int64_t kSharedSlabBytes = int64_t{8} << 20;
// A shared slab takes no more than this share of a small memory.
constexpr int64_t kLeastSharedSlabs = 32;

}  // namespace

int64_t Ledger::available() const {
  if (taken_ > limit()) return 0;
  return std::max(limit() - taken_, gaps_.empty() ? 0 : std::get<0>(*gaps_.rbegin()));
}

absl::StatusOr<std::vector<BlockRef>> Ledger::Allocate(std::span<const Request> requests) {
  int64_t wanted = 0;
  for (const Request& request : requests) wanted += request.bytes;
  recent_peak_ = std::max(recent_peak_, taken_ + wanted);
  std::vector<BlockRef> blocks;
  blocks.reserve(requests.size());
  for (const Request& request : requests) {
    ASSIGN_OR_RETURN(const Loan loan, Place(request, limit() - taken_ - wanted));
    blocks.push_back(Lend(loan));
    wanted -= request.bytes;
  }
  return blocks;
}

int64_t Ledger::SharedSlabBytes() const {
  const int64_t usual = std::min(capacity() / kLeastSharedSlabs, kSharedSlabBytes);
  const int64_t crowded = SlabsInUse() < options_.many_slabs ? 0 : capacity() / options_.many_slabs;
  return RoundUp(std::max({usual, crowded, int64_t{1}}), kLeastSharedSlabBytes);
}

absl::StatusOr<Ledger::Loan> Ledger::Place(Request request, int64_t spare) {
  const int64_t bytes = request.bytes;
  const bool for_client = request.session != kNoSession && request.session != kReservation;
  if (for_client && (spare < 0 || !has_slabs_for_sessions())) {
    if (!request.session_is_optional) {
      return absl::ResourceExhaustedError("there is no room for another segment");
    }
    request.session = kNoSession;
  }
  const int64_t small =
      SlabsInUse() < options_.many_slabs ? kSmallBlockBytes : SharedSlabBytes() / 2;
  const bool shared = request.session == kNoSession && (bytes < small || spare < 0);
  if (const auto loan = shared ? TakeGap(bytes, request.out_of_turn) : std::nullopt) return *loan;

  spare = std::max<int64_t>(spare, 0);
  Entry* entry = nullptr;
  if (shared) {
    // Half of what is spare stays so, since repacking needs room.
    const int64_t most = bytes + spare / 2;
    const int64_t unit = most < options_.granule ? 1 : options_.granule;
    const int64_t fresh = std::min(SharedSlabBytes(), most / unit * unit);
    ASSIGN_OR_RETURN(entry,
                     EmptySlabFor(kNoSession, true, bytes, most,
                                  std::max(bytes, fresh / kBufferAlignment * kBufferAlignment)));
  } else {
    const int64_t rounded = RoundUp(bytes, options_.granule);
    ASSIGN_OR_RETURN(entry, EmptySlabFor(request.session, false, bytes,
                                         std::min(rounded + rounded / 4, bytes + spare),
                                         std::min(rounded, bytes + spare)));
  }
  return Take(*entry, 0, shared ? bytes : entry->slab->bytes, request.out_of_turn);
}

absl::StatusOr<Ledger::Entry*> Ledger::EmptySlabFor(uint64_t session, bool shared, int64_t least,
                                                    int64_t most, int64_t fresh) {
  const auto best = empty_by_size_.lower_bound({session, shared, least, 0});
  if (best != empty_by_size_.end() && *best < EmptySlab{session, shared, most + 1, 0}) {
    return empty_.at(std::get<3>(*best));
  }
  // The cache may fill up to twice what jobs have lately needed at once, so that a few kinds of job
  // can take turns.
  if (!shared) ReleaseUntil([&] { return held_ + fresh <= 2 * recent_peak_; }, false);
  return AddSlab(fresh, session, shared);
}

absl::StatusOr<Ledger::Entry*> Ledger::AddSlab(int64_t bytes, uint64_t session, bool shared) {
  ReleaseUntil(
      [&] { return held_ + bytes <= limit() && std::ssize(entries_) < options_.many_slabs; }, true);
  ASSIGN_OR_RETURN(std::shared_ptr<Slab> slab,
                   options_.on_host ? Slab::OnHost(bytes, session) : Slab::OnDevice(bytes));
  held_ += bytes;
  slab->worth_caching = session != kReservation;
  Entry& entry = entries_[slab->id];
  entry = {.slab = std::move(slab),
           .shared = shared,
           .reservation = session == kReservation,
           .gaps = {{0, bytes}}};
  Count(entry, 1);
  return &entry;
}

std::vector<BlockRef> Ledger::Repack(std::span<const BlockRef> blocks) {
  Entry& old = entries_.at(blocks.front()->slab->id);
  const bool was_shared = old.shared;
  SetShared(old, false);
  int64_t rest = 0;
  for (const BlockRef& block : blocks) rest += block->bytes;
  std::vector<Loan> loans;
  Entry* smaller = nullptr;
  for (const BlockRef& block : blocks) {
    std::optional<Loan> loan =
        smaller == nullptr ? TakeGap(block->bytes, false) : Take(*smaller, 0, block->bytes, false);
    if (!loan.has_value()) {
      const int64_t bytes = RoundUp(rest, options_.granule);
      if (bytes >= old.slab->bytes || bytes > limit() - taken_) break;
      smaller = AddSlab(bytes, kNoSession, true).value_or(nullptr);
      if (smaller == nullptr) break;
      loan = Take(*smaller, 0, block->bytes, false);
    }
    loans.push_back(*loan);
    rest -= block->bytes;
  }
  std::vector<BlockRef> places;
  if (rest > 0) {
    for (const Loan& loan : loans) GiveBack(loan);
    SetShared(old, was_shared);
    return places;
  }
  old.slab->worth_caching = false;
  places.reserve(loans.size());
  for (const Loan& loan : loans) places.push_back(Lend(loan));
  return places;
}

std::optional<Ledger::Loan> Ledger::TakeGap(int64_t bytes, bool out_of_turn) {
  const auto best = gaps_.lower_bound({bytes, 0, 0});
  if (best == gaps_.end()) return std::nullopt;
  return Take(entries_.at(std::get<1>(*best)), std::get<2>(*best), bytes, out_of_turn);
}

// From the gap's end, which leaves its offset as it is.
Ledger::Loan Ledger::Take(Entry& entry, int64_t gap, int64_t bytes, bool out_of_turn) {
  const uint64_t slab = entry.slab->id;
  Count(entry, -1);
  int64_t& size = entry.gaps.at(gap);
  gaps_.erase({size, slab, gap});
  size -= bytes;
  const Loan loan{slab, gap + size, bytes, out_of_turn};
  if (size == 0) {
    entry.gaps.erase(gap);
  } else {
    gaps_.emplace(size, slab, gap);
  }
  entry.live += bytes;
  if (out_of_turn) entry.live_out_of_turn += bytes;
  Count(entry, 1);
  return loan;
}

Ledger::Entry& Ledger::GiveBack(const Loan& loan) {
  Entry& entry = entries_.at(loan.slab);
  Count(entry, -1);
  entry.live -= loan.bytes;
  if (loan.out_of_turn) entry.live_out_of_turn -= loan.bytes;
  int64_t start = loan.offset;
  int64_t end = start + loan.bytes;
  auto gap = entry.gaps.lower_bound(start);
  if (gap != entry.gaps.begin() && std::prev(gap)->first + std::prev(gap)->second == start) --gap;
  for (; gap != entry.gaps.end() && gap->first <= end; gap = entry.gaps.erase(gap)) {
    gaps_.erase({gap->second, loan.slab, gap->first});
    start = std::min(start, gap->first);
    end = std::max(end, gap->first + gap->second);
  }
  entry.gaps.emplace_hint(gap, start, end - start);
  if (entry.live == 0) {
    entry.idle_since = executor_.Now();
  } else if (entry.shared) {
    gaps_.emplace(end - start, loan.slab, start);
  }
  Count(entry, 1);
  return entry;
}

void Ledger::Count(Entry& entry, int64_t sign) {
  const Slab& slab = *entry.slab;
  if (entry.live > 0) {
    live_ += sign * entry.live;
    taken_ += sign * slab.bytes;
    taken_out_of_turn_ +=
        sign * (entry.live_out_of_turn == entry.live ? slab.bytes : entry.live_out_of_turn);
  } else if (sign > 0) {
    empty_.emplace(slab.id, &entry);
    empty_by_size_.emplace(slab.session, entry.shared, slab.bytes, slab.id);
  } else {
    empty_.erase(slab.id);
    empty_by_size_.erase({slab.session, entry.shared, slab.bytes, slab.id});
  }
}

// For a slab that is not empty.
void Ledger::SetShared(Entry& entry, bool shared) {
  entry.shared = shared;
  for (const auto& [offset, size] : entry.gaps) {
    if (shared) {
      gaps_.emplace(size, entry.slab->id, offset);
    } else {
      gaps_.erase({size, entry.slab->id, offset});
    }
  }
}

BlockRef Ledger::Lend(const Loan& loan) {
  return {new Block{entries_.at(loan.slab).slab, loan.offset, loan.bytes},
          [this, loan](const Block* block) {
            // The slab is let go first, so that its slow end never falls to the executor.
            delete block;
            executor_.Post([this, loan] { Free(loan); });
          }};
}

void Ledger::Free(const Loan& loan) {
  // A lost slab has already left the books.
  if (!entries_.contains(loan.slab)) return;
  Entry& entry = GiveBack(loan);
  if (entry.live == 0 && !entry.shared && !entry.slab->worth_caching) Release(entry);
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
  if (held_ > limit()) ReleaseUntil([&] { return held_ <= limit(); }, true);
}

void Ledger::Release(Entry& entry) {
  const uint64_t id = entry.slab->id;
  Count(entry, -1);
  held_ -= entry.slab->bytes;
  options_.on_slab_released(*entry.slab);
  if (options_.on_host) executor_.Offload([slab = std::move(entry.slab)] {});
  entries_.erase(id);
}

void Ledger::ReleaseIf(const std::function<bool(const Entry&)>& should_release) {
  for (auto next = empty_.begin(); next != empty_.end();) {
    if (Entry& entry = *(next++)->second; should_release(entry)) Release(entry);
  }
}

void Ledger::ReleaseUntil(const std::function<bool()>& is_enough, bool shared_too) {
  for (auto next = empty_.begin(); next != empty_.end() && !is_enough();) {
    if (Entry& entry = *(next++)->second; shared_too || !entry.shared) Release(entry);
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
  Entry& entry = found->second;
  entry.slab->worth_caching = false;
  entry.live == 0 ? Release(entry) : SetShared(entry, false);
}

void Ledger::LoseAll() {
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = (next++)->second;
    if (entry.reservation) continue;
    entry.slab->lost = true;
    Count(entry, -1);
    held_ -= entry.slab->bytes;
    entries_.erase(std::prev(next));
  }
  gaps_.clear();
  recent_peak_ = 0;
  options_.on_block_freed();
}

}  // namespace gpuyard::server
