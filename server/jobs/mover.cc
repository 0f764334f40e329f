#include "server/jobs/mover.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/jobs/job_memory.h"
#include "server/jobs/stage_error.h"

namespace gpuyard::server {
namespace {

using Direction = CopyKernel::Direction;

constexpr std::chrono::seconds kRetryPause{1};
// Starting or ending this many moves takes a few milliseconds.
constexpr size_t kBatchMoves = 1024;
// Small copies share a stage, up to this size.
constexpr int64_t kCopyStageBytes = int64_t{1} << 20;
// Of the host's memory, for a tensor on its way from one GPU to another.
constexpr int64_t kLeastRelayBytes = int64_t{1} << 20;
constexpr int64_t kMostRelayBytes = int64_t{16} << 20;

std::vector<int32_t> GpuSlotsOf(const Job& job) {
  std::vector<int32_t> slots;
  for (int32_t i = 0; i < std::ssize(job.attempt.slots); ++i) {
    if (job.plan().slots[i].memory != kHostMemory && job.attempt.slots[i] != nullptr)
      slots.push_back(i);
  }
  return slots;
}

// Its slots hold all that it needs to go on.
void ForgetInputs(Job& job) {
  job.feeds.assign(job.feeds.size(), {});
  job.restartable = false;
}

absl::Status MoveFailed(const std::string& device, const StageDone& done) {
  if (done.outcome != StageDone::Outcome::kOutOfMemory) return InputsLost(device, done.message);
  return MakeError(absl::StatusCode::kResourceExhausted, "OUT_OF_MEMORY",
                   absl::StrCat(device, " failed while the job's memory was being moved to make ",
                                "way for a lease: ", done.message),
                   {{"device", device}});
}

}  // namespace

struct Mover::Relay {
  std::vector<Move> moves;
  OnCopied on_copied;
  BlockRef buffer;
  size_t next = 0;
  int64_t offset = 0;  // Of the piece, in the next move.
  bool buffer_is_full = false;
};

Mover::Mover(Executor& executor, Pool& pool, Residents& residents, const JobTable& jobs,
             const Machine& machine, std::function<void()> on_moved)
    : executor_(executor),
      pool_(pool),
      residents_(residents),
      jobs_(jobs),
      machine_(machine),
      on_moved_(std::move(on_moved)),
      moving_(machine.capacity.size()) {}

int64_t Mover::IdleBytes(int32_t memory, bool all_caches) const {
  int64_t bytes = 0;
  for (const IdleSlab& it : IdleSlabs(memory, all_caches)) bytes += it.bytes;
  return bytes;
}

int64_t Mover::IdleSlabBytes(int32_t memory, bool all_caches) const {
  int64_t bytes = 0;
  for (const IdleSlab& it : IdleSlabs(memory, all_caches)) bytes += it.slab->bytes;
  return bytes;
}

int64_t Mover::FixedBytes(const Job& job, int32_t memory) const {
  int64_t bytes = 0;
  std::unordered_set<const Slab*> slabs;
  if (caches_ != nullptr) {
    caches_->ForEachBlock(memory, [&](const BlockRef& block, bool kept) {
      const Slab& slab = *block->slab;
      if (kept && !slab.lost && slabs.insert(&slab).second) bytes += slab.bytes;
    });
  }
  std::unordered_set<const Block*> blocks;
  for (const Job::Feed& feed : job.feeds) {
    const BlockRef& block = feed.whole == nullptr ? feed.block : feed.whole;
    if (block != nullptr && machine_.MemoryOf(feed.device) == memory &&
        !slabs.contains(block->slab.get()) && blocks.insert(block.get()).second) {
      bytes += block->bytes;
    }
  }
  return bytes;
}

int64_t Mover::Spill(int32_t gpu, int64_t bytes, const Job* spared) {
  const int32_t memory = machine_.MemoryOf(gpu);
  std::unordered_set<const Block*> inputs;
  if (spared != nullptr) {
    for (const Job::Feed& feed : spared->feeds) inputs.insert(feed.block.get());
  }
  std::vector<IdleSlab> slabs = IdleSlabs(memory, /*all_caches=*/false);
  std::ranges::stable_sort(slabs, {}, &IdleSlab::last_used);
  std::vector<Move> moves;
  int64_t room = pool_.host_ledger().available();
  int64_t lacking = 0;
  for (const IdleSlab& slab : slabs) {
    if (bytes <= 0 || moves.size() == kBatchMoves) break;
    bool empties = !slab.fixed;
    for (IdleTensor& tensor : slab.Tensors()) {
      if (inputs.contains(tensor.block.get())) {
        empties = false;
      } else if (tensor.bytes > room) {
        lacking += tensor.bytes;
      } else if (moves.size() < kBatchMoves) {
        room -= tensor.bytes;
        moves.push_back({std::move(tensor.block), tensor.bytes, memory, Direction::kDownload,
                         nullptr, machine_.first_cpu()});
      }
    }
    if (empties) bytes -= slab.slab->bytes;
  }
  // All that is in its way is the gaps between its own inputs, then.
  if (moves.empty() && lacking == 0 && spared != nullptr) return Spill(gpu, bytes, nullptr);
  MoveTensors(memory, std::move(moves));
  return lacking;
}

void Mover::SpillToOtherGpu(int32_t gpu, const std::function<bool(int32_t)>& may_take) {
  const int32_t memory = machine_.MemoryOf(gpu);
  const int64_t host_room = pool_.host_ledger().available();
  if (moving_[memory] > 0 || host_room < kLeastRelayBytes) return;
  const auto room_on = [&](int32_t it) {
    return may_take(it) ? pool_.LedgerOf(it).available() : 0;
  };
  const int32_t target = std::ranges::max(std::views::iota(0, machine_.first_cpu()), {}, room_on);
  int64_t room = room_on(target);
  int64_t excess = IdleBytes(memory) - host_room;
  std::vector<Move> moves;
  for (const IdleSlab& slab : IdleSlabs(memory, /*all_caches=*/false)) {
    if (excess <= 0 || moves.size() == kBatchMoves) break;
    for (IdleTensor& tensor : slab.Tensors()) {
      if (tensor.bytes > room || moves.size() == kBatchMoves) continue;
      room -= tensor.bytes;
      excess -= tensor.bytes;
      moves.push_back(
          {std::move(tensor.block), tensor.bytes, memory, Direction::kPeer, nullptr, target});
    }
  }
  if (!moves.empty()) away_.try_emplace(gpu);
  MoveTensors(memory, std::move(moves));
}

void Mover::BringBack(int32_t gpu, bool give_up) {
  if (IsMovingTensorsOf(gpu)) return;
  std::vector<Away>& away = away_.at(gpu);
  int64_t room = give_up ? 0 : pool_.LedgerOf(gpu).available();
  std::vector<Move> moves;
  for (; !away.empty() && moves.size() < kBatchMoves; away.pop_back()) {
    const auto& [weak, bytes, device] = away.back();
    BlockRef block = weak.lock();
    if (block == nullptr || block->slab->lost || bytes > room) continue;
    room -= bytes;
    moves.push_back(
        {std::move(block), bytes, machine_.MemoryOf(device), Direction::kPeer, nullptr, gpu});
  }
  if (moves.empty()) away_.erase(gpu);
  MoveTensors(machine_.MemoryOf(gpu), std::move(moves));
}

bool Mover::HoldsOnlyStoredTensors(int32_t gpu) const {
  return std::ranges::all_of(
      IdleSlabs(machine_.MemoryOf(gpu), /*all_caches=*/false), [](const IdleSlab& slab) {
        return slab.inputs.empty() &&
               (slab.residents == nullptr ||
                std::ranges::all_of(slab.residents->by_offset,
                                    [](const auto& it) { return it.second->stored; }));
      });
}

int64_t Mover::Compact(int32_t memory, int64_t need) {
  if (moving_[memory] > 0) return 0;
  Ledger& ledger = LedgerOfMemory(pool_, memory);
  std::vector<IdleSlab> slabs = IdleSlabs(memory, /*all_caches=*/false);
  int64_t excess = need - ledger.limit();
  for (const IdleSlab& it : slabs) excess += it.slab->bytes;
  if (excess <= 0) return 0;
  std::ranges::stable_sort(slabs, std::greater(), &IdleSlab::gap_bytes);
  std::vector<Move> moves;
  std::unordered_set<const Slab*> filled;
  for (const IdleSlab& slab : slabs) {
    if (excess <= 0 || moves.size() >= kBatchMoves || slab.gap_bytes() == 0) break;
    if (filled.contains(slab.slab)) continue;
    const std::vector<IdleTensor> tensors = slab.Tensors();
    std::vector<BlockRef> blocks;
    blocks.reserve(tensors.size());
    for (const IdleTensor& tensor : tensors) blocks.push_back(tensor.block);
    const int64_t taken = ledger.taken();
    const std::vector<BlockRef> places = ledger.Repack(blocks);
    if (!places.empty()) excess -= slab.slab->bytes - (ledger.taken() - taken);
    for (size_t i = 0; i < places.size(); ++i) {
      filled.insert(places[i]->slab.get());
      moves.push_back(
          {blocks[i], tensors[i].bytes, memory, Direction::kWithin, places[i], tensors[i].device});
    }
  }
  // What jobs are using will come back, and may be the room that packing needs.
  if (moves.empty()) return ledger.live() > IdleBytes(memory, /*all_caches=*/true) ? 0 : excess;
  MoveTensors(memory, std::move(moves));
  return 0;
}

void Mover::NoteMissed(const Job& job) {
  for (const std::optional<JobInput>& input : job.request.inputs) {
    const auto* named = input ? std::get_if<JobInput::InResident>(&input->content) : nullptr;
    if (named == nullptr) continue;
    const absl::StatusOr<const Resident*> it = residents_.Find(job.request.caller.user, named->id);
    if (it.ok() && (*it)->device != (*it)->home &&
        job.plan().memory[machine_.MemoryOf((*it)->home)].bytes >= ByteSize((*it)->type)) {
      missed_.emplace((*it)->owner, (*it)->id);
    }
  }
}

void Mover::BringHome(const std::function<bool(int32_t, int64_t)>& has_room) {
  // Any of them may be on its way already.
  if (std::ranges::any_of(moving_, [](int32_t count) { return count > 0; })) return;
  for (size_t count = 0; count < kBatchMoves && !missed_.empty(); ++count) {
    const auto [owner, id] = std::move(missed_.extract(missed_.begin()).value());
    const absl::StatusOr<const Resident*> found = residents_.Find(owner, id);
    if (!found.ok() || !(*found)->in_memory() || (*found)->device == (*found)->home) continue;
    const Resident& resident = **found;
    const int64_t bytes = BufferBytes(ByteSize(resident.type));
    if (!has_room(resident.home, bytes)) continue;
    const int32_t memory = machine_.MemoryOf(resident.home);
    Move move{resident.block, bytes, memory, Direction::kUpload, nullptr, resident.home};
    if (resident.device < machine_.first_cpu()) {
      move.memory = machine_.MemoryOf(resident.device);
      move.direction = Direction::kPeer;
    }
    MoveTensors(memory, {std::move(move)});
  }
}

// If a copy fails, each tensor is either lost with its worker or still where it was.
void Mover::MoveTensors(int32_t memory, std::vector<Move> moves) {
  if (moves.empty()) return;
  ++moving_[memory];
  OnCopied on_copied = [this, memory](absl::StatusOr<std::vector<Move>> copied) {
    if (!copied.ok()) {
      return executor_.PostAfter(kRetryPause, [this, memory] { --moving_[memory]; });
    }
    std::unordered_map<const Block*, const Move*> by_source;
    for (const Move& move : *copied) {
      residents_.Relocate(move.from, move.to, move.device);
      by_source.emplace(move.from.get(), &move);
      if (move.direction == Direction::kPeer && move.memory == memory) {
        away_.at(Machine::GpuOf(memory)).push_back({move.to, move.bytes, move.device});
      }
    }
    for (const auto& [id, job] : jobs_) {
      for (Job::Feed& feed : job->feeds) {
        const auto moved = by_source.find(feed.block.get());
        if (moved == by_source.end()) continue;
        job->stale = job->stale || feed.device != moved->second->device;
        feed = {moved->second->to, moved->second->device};
      }
    }
    // The old blocks go back to their ledger first, so that no more is moved than need be.
    copied->clear();
    executor_.Post([this, memory] {
      --moving_[memory];
      on_moved_();
    });
  };
  if (moves[0].direction != Direction::kPeer) return Copy(std::move(moves), std::move(on_copied));
  CopyThroughHost(std::move(moves), std::move(on_copied));
}

bool Mover::LeaveIfDoneWith(Job& job, int32_t gpu) const {
  const Plan& plan = job.plan();
  const int32_t memory = machine_.MemoryOf(gpu);
  const auto is_there = [&](int32_t slot) { return plan.slots[slot].memory == memory; };
  const auto may_use_it = [&](const Stage& stage) {
    return job.work[stage.device].stages > 0 && std::ranges::any_of(stage.slots, is_there);
  };
  if (std::ranges::any_of(plan.stages, may_use_it) ||
      std::ranges::any_of(plan.outputs, is_there, &Address::slot)) {
    return false;
  }
  for (const int32_t slot : GpuSlotsOf(job)) {
    if (is_there(slot)) job.attempt.slots[slot] = nullptr;
  }
  ForgetInputs(job);
  return true;
}

int64_t Mover::BytesToPark(const Job& job) {
  int64_t bytes = 0;
  for (const int32_t slot : GpuSlotsOf(job)) bytes += job.plan().slots[slot].bytes;
  return bytes;
}

// It leaves every GPU, so that it waits for all at once and holds none that another job waits for.
void Mover::Park(const JobRef& job, OnMoved on_parked) {
  std::vector<Move> moves;
  for (const int32_t i : GpuSlotsOf(*job)) {
    const Slot& slot = job->plan().slots[i];
    moves.push_back({job->attempt.slots[i], slot.bytes, slot.memory, Direction::kDownload});
  }
  Copy(std::move(moves),
       [job, on_parked = std::move(on_parked)](absl::StatusOr<std::vector<Move>> copies) mutable {
         if (!copies.ok()) return on_parked(copies.status());
         std::ranges::fill(job->needs, 0);
         auto next = copies->begin();
         for (const int32_t i : GpuSlotsOf(*job)) {
           job->attempt.slots[i] = nullptr;
           job->attempt.parked.emplace_back(i, std::move((next++)->to));
           job->needs[job->plan().slots[i].memory] += job->plan().slots[i].bytes;
         }
         ForgetInputs(*job);
         on_parked(absl::OkStatus());
       });
}

void Mover::Unpark(const JobRef& job, OnMoved on_back) {
  std::vector<Move> moves;
  moves.reserve(job->attempt.parked.size());
  for (const auto& [i, copy] : job->attempt.parked) {
    const Slot& slot = job->plan().slots[i];
    moves.push_back({copy, slot.bytes, slot.memory, Direction::kUpload});
  }
  Copy(std::move(moves),
       [job, on_back = std::move(on_back)](absl::StatusOr<std::vector<Move>> copies) mutable {
         if (!copies.ok()) return on_back(copies.status());
         auto next = copies->begin();
         for (const auto& [i, copy] : job->attempt.parked)
           job->attempt.slots[i] = std::move((next++)->to);
         job->attempt.parked.clear();
         on_back(absl::OkStatus());
       });
}

void Mover::Copy(std::vector<Move> moves, OnCopied on_copied) {
  struct Batch {
    std::vector<Move> moves;
    OnCopied on_copied;
    absl::Status status;
    size_t unanswered = 1;

    void Answered() {
      if (--unanswered > 0) return;
      status.ok() ? on_copied(std::move(moves)) : on_copied(status);
    }
  };
  const auto batch = std::make_shared<Batch>(std::move(moves), std::move(on_copied));
  batch->status = AllocateCopies(batch->moves);
  for (std::span<const Move> rest = batch->moves; !rest.empty() && batch->status.ok();) {
    const int32_t memory = rest[0].memory;
    size_t count = 1;
    for (int64_t bytes = rest[0].bytes; count < rest.size() && rest[count].memory == memory;
         ++count) {
      bytes += rest[count].bytes;
      if (bytes > kCopyStageBytes) break;
    }
    ++batch->unanswered;
    RunCopies(rest.first(count), [this, batch, memory](const StageDone& done) {
      if (done.outcome != StageDone::Outcome::kOk) {
        batch->status.Update(MoveFailed(machine_.devices[Machine::GpuOf(memory)].name, done));
      }
      batch->Answered();
    });
    rest = rest.subspan(count);
  }
  executor_.Post([batch] { batch->Answered(); });
}

void Mover::CopyThroughHost(std::vector<Move> moves, OnCopied on_copied) {
  Ledger& host = pool_.host_ledger();
  if (host.available() < kLeastRelayBytes) {
    return on_copied(absl::ResourceExhaustedError("the host has no room to pass a tensor on"));
  }
  const Ledger::Request request{
      std::min({host.available() / kBufferAlignment * kBufferAlignment,
                std::ranges::max(moves, {}, &Move::bytes).bytes, kMostRelayBytes})};
  const absl::StatusOr<std::vector<BlockRef>> buffer = host.Allocate({&request, 1});
  const absl::Status status = buffer.ok() ? AllocateCopies(moves) : buffer.status();
  if (!status.ok()) return on_copied(status);
  CopyNextPiece(std::make_shared<Relay>(std::move(moves), std::move(on_copied), buffer->front()));
}

void Mover::CopyNextPiece(const std::shared_ptr<Relay>& relay) {
  if (relay->next == relay->moves.size()) {
    // The other GPU's worker may have died since the first tensors arrived.
    std::erase_if(relay->moves, [](const Move& move) { return move.to->slab->lost; });
    return relay->on_copied(std::move(relay->moves));
  }
  const Move& move = relay->moves[relay->next];
  const int64_t bytes = std::min(relay->buffer->bytes, move.bytes - relay->offset);
  const Move down{PartOf(move.from, relay->offset, bytes), bytes, move.memory, Direction::kDownload,
                  relay->buffer};
  const Move up{relay->buffer, bytes, machine_.MemoryOf(move.device), Direction::kUpload,
                PartOf(move.to, relay->offset, bytes)};
  Copy({relay->buffer_is_full ? up : down}, [this, relay, bytes](const auto& copied) {
    if (!copied.ok()) return relay->on_copied(copied.status());
    relay->buffer_is_full = !relay->buffer_is_full;
    if (!relay->buffer_is_full) relay->offset += bytes;
    if (relay->offset == relay->moves[relay->next].bytes) {
      relay->offset = 0;
      ++relay->next;
    }
    CopyNextPiece(relay);
  });
}

// Each ledger gets its requests together, since it rounds them up within what is left over.
absl::Status Mover::AllocateCopies(std::vector<Move>& moves) {
  for (int32_t memory = 0; memory < std::ssize(machine_.capacity); ++memory) {
    std::vector<Move*> bound_there;
    std::vector<Ledger::Request> requests;
    for (Move& move : moves) {
      int32_t to = move.direction == Direction::kDownload ? kHostMemory : move.memory;
      if (move.direction == Direction::kPeer) to = machine_.MemoryOf(move.device);
      if (move.to != nullptr || to != memory) continue;
      bound_there.push_back(&move);
      requests.push_back({move.bytes});
    }
    ASSIGN_OR_RETURN(std::vector<BlockRef> blocks,
                     LedgerOfMemory(pool_, memory).Allocate(requests));
    for (size_t i = 0; i < blocks.size(); ++i) bound_there[i]->to = std::move(blocks[i]);
  }
  return absl::OkStatus();
}

void Mover::RunCopies(std::span<const Move> moves, std::function<void(const StageDone&)> on_done) {
  if (moves[0].memory == kHostMemory) {
    return executor_.Offload([this, moves, on_done = std::move(on_done)]() mutable {
      for (const Move& move : moves) std::memcpy(move.to->data(), move.from->data(), move.bytes);
      executor_.Post([on_done = std::move(on_done)] { on_done({}); });
    });
  }
  auto steps = std::make_shared<std::vector<Step>>();
  StageOrder order{.steps = steps};
  for (const Move& move : moves) {
    if (move.from->slab->lost) return on_done({StageDone::Outcome::kFatal, "its worker died"});
    const auto slot = static_cast<int32_t>(order.blocks.size());
    steps->push_back({CopyKernel{move.direction, move.bytes}, {{slot}}, {slot + 1}});
    order.blocks.insert(order.blocks.end(), {move.from.get(), move.to.get()});
  }
  order.on_done = std::move(on_done);
  pool_.Run(Machine::GpuOf(moves[0].memory),
            moves[0].direction == Direction::kUpload ? Lane::kUpload : Lane::kDownload,
            std::move(order));
}

}  // namespace gpuyard::server
