#include "server/jobs/mover.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <unordered_set>

#include "gpuyard/errors.h"
#include "server/jobs/job_memory.h"
#include "server/jobs/stage_error.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::seconds kRetryPause{1};

int64_t BlockBytesOf(const TensorType& type) { return BufferBytes(ByteSize(type)); }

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

Mover::Mover(Executor& executor, Pool& pool, Residents& residents, const JobTable& jobs,
             const Machine& machine, std::function<void()> on_moved)
    : executor_(executor),
      pool_(pool),
      residents_(residents),
      jobs_(jobs),
      machine_(machine),
      on_moved_(std::move(on_moved)),
      moving_(machine.first_cpu()) {}

std::vector<Mover::Tensor> Mover::IdleTensors(int32_t memory) const {
  std::vector<Tensor> tensors;
  std::unordered_set<const Block*> seen;
  const auto add = [&](const BlockRef& block, int32_t device, const TensorType& type,
                       Clock::time_point last_used) {
    if (machine_.MemoryOf(device) == memory && !block->slab->lost &&
        seen.insert(block.get()).second) {
      tensors.push_back({block, BlockBytesOf(type), last_used});
    }
  };
  residents_.ForEach([&](const Resident& it) {
    if (it.in_memory()) add(it.block, it.device, it.type, it.last_used);
  });
  for (const auto& [id, job] : jobs_) {
    if (job->state == Job::State::kRunning) continue;
    for (size_t i = 0; i < job->feeds.size(); ++i) {
      const Job::Feed& feed = job->feeds[i];
      if (feed.block == nullptr) continue;
      add(feed.whole == nullptr ? feed.block : feed.whole, feed.device,
          job->request.inputs[i]->type, job->arrival);
    }
  }
  return tensors;
}

int64_t Mover::BytesWithCaches(std::unordered_set<const Block*> blocks, int32_t memory,
                               bool all_caches) const {
  if (caches_ != nullptr) {
    caches_->ForEachBlock(memory, [&](const BlockRef& block, bool kept) {
      if ((kept || all_caches) && !block->slab->lost) blocks.insert(block.get());
    });
  }
  int64_t bytes = 0;
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): a sum has no order.
  for (const Block* block : blocks) bytes += block->bytes;
  return bytes;
}

int64_t Mover::IdleBytes(int32_t memory, bool all_caches) const {
  std::unordered_set<const Block*> blocks;
  for (const Tensor& tensor : IdleTensors(memory)) blocks.insert(tensor.block.get());
  return BytesWithCaches(std::move(blocks), memory, all_caches);
}

int64_t Mover::FixedBytes(const Job& job, int32_t memory) const {
  std::unordered_set<const Block*> blocks;
  for (const Job::Feed& feed : job.feeds) {
    const BlockRef& block = feed.whole == nullptr ? feed.block : feed.whole;
    if (block != nullptr && machine_.MemoryOf(feed.device) == memory) blocks.insert(block.get());
  }
  return BytesWithCaches(std::move(blocks), memory, false);
}

int64_t Mover::Spill(int32_t gpu, int64_t bytes, const Job* spared) {
  std::vector<Tensor> tensors = IdleTensors(machine_.MemoryOf(gpu));
  std::ranges::stable_sort(tensors, {}, &Tensor::last_used);
  int64_t lacking = 0;
  for (const Tensor& tensor : tensors) {
    if (bytes <= 0) break;
    if (spared != nullptr && std::ranges::count(spared->feeds, tensor.block, &Job::Feed::block) > 0)
      continue;
    bytes -= tensor.block->bytes;
    if (tensor.bytes > pool_.host_ledger().available()) {
      lacking += tensor.bytes;
    } else {
      MoveTensor({tensor.block, tensor.bytes, gpu, true});
    }
  }
  return lacking;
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
  for (const auto& [owner, id] : std::exchange(missed_, {})) {
    const absl::StatusOr<const Resident*> found = residents_.Find(owner, id);
    if (!found.ok() || !(*found)->in_memory() || (*found)->device == (*found)->home) continue;
    const Resident& resident = **found;
    const int64_t bytes = BlockBytesOf(resident.type);
    if (has_room(resident.home, bytes)) MoveTensor({resident.block, bytes, resident.home, false});
  }
}

// If the copy fails, the tensor is either lost with its worker or still where it was.
void Mover::MoveTensor(const Move& move) {
  ++moving_[move.gpu];
  Copy({move}, [this, move = move](const absl::StatusOr<std::vector<BlockRef>>& copies) mutable {
    if (!copies.ok()) {
      return executor_.PostAfter(kRetryPause, [this, gpu = move.gpu] { --moving_[gpu]; });
    }
    const int32_t device = move.to_host ? machine_.first_cpu() : move.gpu;
    residents_.Relocate(move.from, copies->front(), device);
    for (const auto& [id, job] : jobs_) {
      for (Job::Feed& feed : job->feeds) {
        if (feed.block != move.from) continue;
        feed = {copies->front(), device};
        job->stale = true;
      }
    }
    // The old block goes back to its ledger first, so that no more is moved than need be.
    move.from = nullptr;
    executor_.Post([this, gpu = move.gpu] {
      --moving_[gpu];
      on_moved_();
    });
  });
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
    moves.push_back({job->attempt.slots[i], slot.bytes, Machine::GpuOf(slot.memory), true});
  }
  Copy(std::move(moves), [job, on_parked = std::move(on_parked)](
                             absl::StatusOr<std::vector<BlockRef>> copies) mutable {
    if (!copies.ok()) return on_parked(copies.status());
    std::ranges::fill(job->needs, 0);
    auto next = copies->begin();
    for (const int32_t i : GpuSlotsOf(*job)) {
      job->attempt.slots[i] = nullptr;
      job->attempt.parked.emplace_back(i, std::move(*next++));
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
    moves.push_back({copy, slot.bytes, Machine::GpuOf(slot.memory), false});
  }
  Copy(std::move(moves),
       [job, on_back = std::move(on_back)](absl::StatusOr<std::vector<BlockRef>> copies) mutable {
         if (!copies.ok()) return on_back(copies.status());
         auto next = copies->begin();
         for (const auto& [i, copy] : job->attempt.parked)
           job->attempt.slots[i] = std::move(*next++);
         job->attempt.parked.clear();
         on_back(absl::OkStatus());
       });
}

void Mover::Copy(std::vector<Move> moves, OnCopied on_copied) {
  struct Batch {
    std::vector<Move> moves;
    OnCopied on_copied;
    std::vector<BlockRef> copies;
    absl::Status status;
    size_t unanswered = 1;

    void Answered() {
      if (--unanswered > 0) return;
      moves.clear();
      status.ok() ? on_copied(std::move(copies)) : on_copied(status);
    }
  };
  const auto batch = std::make_shared<Batch>(std::move(moves), std::move(on_copied));
  batch->copies.resize(batch->moves.size());
  // Each ledger gets its requests together, since it rounds them up within what is left over.
  for (int32_t memory = 0; memory < std::ssize(machine_.capacity); ++memory) {
    std::vector<size_t> bound_there;
    std::vector<Ledger::Request> requests;
    for (size_t i = 0; i < batch->moves.size(); ++i) {
      const Move& move = batch->moves[i];
      if ((move.to_host ? kHostMemory : machine_.MemoryOf(move.gpu)) != memory) continue;
      bound_there.push_back(i);
      requests.push_back({move.bytes});
    }
    absl::StatusOr<std::vector<BlockRef>> blocks = LedgerOfMemory(pool_, memory).Allocate(requests);
    batch->status.Update(blocks.status());
    for (size_t i = 0; blocks.ok() && i < bound_there.size(); ++i) {
      batch->copies[bound_there[i]] = std::move((*blocks)[i]);
    }
  }
  for (size_t i = 0; i < batch->moves.size() && batch->status.ok(); ++i) {
    const Move& move = batch->moves[i];
    const auto answered = [batch,
                           &device = machine_.devices[move.gpu].name](const StageDone& done) {
      if (done.outcome != StageDone::Outcome::kOk) batch->status.Update(MoveFailed(device, done));
      batch->Answered();
    };
    ++batch->unanswered;
    if (move.from->slab->lost) {
      answered({StageDone::Outcome::kFatal, "its worker died"});
      continue;
    }
    const CopyKernel kernel{
        move.to_host ? CopyKernel::Direction::kDownload : CopyKernel::Direction::kUpload,
        move.bytes};
    pool_.Run(move.gpu, move.to_host ? Lane::kDownload : Lane::kUpload,
              {.steps = std::make_shared<std::vector<Step>>(1, Step{kernel, {{0}}, {1}}),
               .blocks = {move.from.get(), batch->copies[i].get()},
               .on_done = answered});
  }
  executor_.Post([batch] { batch->Answered(); });
}

}  // namespace gpuyard::server
