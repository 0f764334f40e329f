#include "server/jobs/gpu_gate.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace gpuyard::server {
namespace {

int64_t BytesHeldBy(const Job& job, int32_t memory) {
  int64_t bytes = 0;
  for (size_t i = 0; i < job.attempt.slots.size(); ++i) {
    const BlockRef& block = job.attempt.slots[i];
    if (block != nullptr && job.plan().slots[i].memory == memory) bytes += block->bytes;
  }
  return bytes;
}

}  // namespace

GpuGate::GpuGate(Executor& executor, Pool& pool, const CostModel& costs, const Workload& workload,
                 Mover& mover, const JobTable& jobs, Events events)
    : executor_(executor),
      pool_(pool),
      costs_(costs),
      workload_(workload),
      mover_(mover),
      jobs_(jobs),
      events_(std::move(events)),
      gpus_(costs.machine()->first_cpu()),
      health_(executor, pool, costs.machine()->first_cpu(),
              {.on_changed = [this] { OnChanged(); },
               .may_test = [this](int32_t gpu) { return gpus_[gpu].withheld.empty(); }}) {}

void GpuGate::OnChanged() {
  current_ = nullptr;
  events_.on_changed();
}

void GpuGate::Withhold(int32_t gpu, std::string cause, Action on_empty) {
  Open(gpus_[gpu].emptying, std::move(on_empty));
  if (gpus_[gpu].withheld == cause) return;
  gpus_[gpu].withheld = std::move(cause);
  OnChanged();
}

void GpuGate::Restore(int32_t gpu) {
  Request& emptying = gpus_[gpu].emptying;
  emptying = {.serial = emptying.serial + 1};
  if (!std::exchange(gpus_[gpu].withheld, "").empty()) OnChanged();
}

void GpuGate::SetBooked(int32_t gpu, Booked booked) {
  gpus_[gpu].booked = std::move(booked);
  OnChanged();
  executor_.PostAfter(kGrace, [this, gpu] { EvictBarredJobs(gpu); });
}

// A batch may use a GPU that is booked for any of its users.
bool GpuGate::IsBarred(int32_t gpu, const JobRequest& request) const {
  const Booked& booked = gpus_[gpu].booked;
  const auto may_use = [&](const UserShare& share) { return booked.users.contains(share.user); };
  return !booked.cause.empty() && !booked.users.contains(request.caller.user) &&
         std::ranges::none_of(request.shares, may_use);
}

std::vector<int32_t> GpuGate::BarredGpus(const JobRequest& request) const {
  std::vector<int32_t> barred;
  for (int32_t gpu = 0; gpu < std::ssize(gpus_); ++gpu) {
    if (IsBarred(gpu, request)) barred.push_back(gpu);
  }
  return barred;
}

// It looks again while any is left, since a job may lack the room on the host to be paused.
void GpuGate::EvictBarredJobs(int32_t gpu) {
  const int32_t memory = costs_.machine()->MemoryOf(gpu);
  std::vector<JobRef> barred;
  for (const auto& [id, job] : jobs_) {
    if (IsBarred(gpu, job->request) && BytesHeldBy(*job, memory) > 0) barred.push_back(job);
  }
  for (const JobRef& job : barred) {
    if (job->state == Job::State::kRunning && !job->finished()) events_.evict(job, gpu);
  }
  if (!barred.empty()) executor_.PostAfter(kGrace, [this, gpu] { EvictBarredJobs(gpu); });
}

void GpuGate::Claim(int32_t gpu, int64_t bytes, Action on_room) {
  Gpu& state = gpus_[gpu];
  state.claimed = bytes;
  pool_.LedgerOf(gpu).SetOutside(state.outside.bytes + state.claimed);
  if (on_room != nullptr) return Open(state.room, std::move(on_room));
  state.room = {.serial = state.room.serial + 1};
}

void GpuGate::SetOutsideUse(int32_t gpu, OutsideUse use) {
  Gpu& state = gpus_[gpu];
  if (use.users != state.outside.users) current_ = nullptr;
  state.outside = std::move(use);
  pool_.LedgerOf(gpu).SetOutside(state.outside.bytes + state.claimed);
}

const std::string& GpuGate::WithheldCause(int32_t gpu) const {
  static const std::string kStopping = "stopping a cancelled job";
  if (!gpus_[gpu].withheld.empty()) return gpus_[gpu].withheld;
  return IsStopping(gpu) || mover_.HasTensorsAway(gpu) ? kStopping : health_.FaultOf(gpu);
}

const std::string& GpuGate::WithheldCause(int32_t gpu, const JobRequest& request) const {
  return IsBarred(gpu, request) ? gpus_[gpu].booked.cause : WithheldCause(gpu);
}

const std::shared_ptr<const Machine>& GpuGate::CurrentMachine(
    const std::vector<int32_t>& barred_gpus) {
  const std::shared_ptr<const Machine>& current = CurrentMachine();
  if (barred_gpus.empty()) return current;
  std::shared_ptr<const Machine>& known = with_bookings_[barred_gpus];
  if (known != nullptr) return known;
  Machine machine = *current;
  for (const int32_t gpu : barred_gpus) {
    if (!gpus_[gpu].booked.cause.empty()) machine.devices[gpu].withheld = gpus_[gpu].booked.cause;
  }
  return known = std::make_shared<Machine>(std::move(machine));
}

const std::shared_ptr<const Machine>& GpuGate::CurrentMachine() {
  if (current_ != nullptr && costed_ == costs_.machine()) return current_;
  costed_ = costs_.machine();
  with_bookings_.clear();
  Machine machine = *costed_;
  bool any_works = false;
  for (int32_t gpu = 0; gpu < std::ssize(gpus_); ++gpu) {
    DeviceModel& device = machine.devices[gpu];
    device.withheld = WithheldCause(gpu);
    device.outside_users = gpus_[gpu].outside.users;
    if (health_.IsQuarantined(gpu)) device.fault = absl::StrCat("it is ", health_.FaultOf(gpu));
    any_works = any_works || device.fault.empty();
  }
  if (!any_works && machine.no_gpu_cause.empty()) machine.no_gpu_cause = "every GPU is faulty";
  return current_ = std::make_shared<Machine>(std::move(machine));
}

void GpuGate::Open(Request& request, Action on_done) {
  const bool already_waited = request.open && request.on_done != nullptr;
  request = {std::move(on_done), already_waited ? request.since : executor_.Now(),
             request.serial + 1, true};
  executor_.Post([this] { Clear(); });
  executor_.PostAfter(kGrace, [this] { Clear(); });
}

Action GpuGate::Closer(Request& request) {
  request.open = false;
  return [&request, serial = request.serial] {
    if (request.serial == serial && request.on_done != nullptr) {
      std::exchange(request.on_done, nullptr)();
    }
  };
}

bool GpuGate::is_clearing() const {
  for (int32_t gpu = 0; gpu < std::ssize(gpus_); ++gpu) {
    const Gpu& it = gpus_[gpu];
    if (it.emptying.open || it.room.open || it.stopping.open || mover_.HasTensorsAway(gpu)) {
      return true;
    }
  }
  return lacking_host_bytes_ > 0;
}

void GpuGate::Clear() {
  lacking_host_bytes_ = 0;
  for (int32_t gpu = 0; gpu < std::ssize(gpus_); ++gpu) {
    ReplaceIfOverdue(gpu);
    Gpu& state = gpus_[gpu];
    // Its jobs wait for these, since the host has no room for them to copy their inputs through.
    if (mover_.HasTensorsAway(gpu) && !state.stopping.open) {
      mover_.BringBack(gpu, /*give_up=*/!state.withheld.empty() || !health_.FaultOf(gpu).empty());
      if (!mover_.HasTensorsAway(gpu)) OnChanged();
    }
    const Ledger& ledger = pool_.LedgerOf(gpu);
    const int32_t memory = costs_.machine()->MemoryOf(gpu);
    const int64_t excess = state.emptying.open ? ledger.capacity()
                           : state.room.open   ? ledger.taken() - ledger.limit()
                                               : 0;
    // A process of ours that is on its way out is still on the card.
    const bool leaving =
        excess > 0 && mover_.EvictCaches(memory, excess, Caches::Urgency::kKeptToo);
    if (state.emptying.open && ledger.live() == 0 && !leaving)
      pool_.Vacate(gpu, Closer(state.emptying));
    if (state.room.open && ledger.taken() <= ledger.limit()) {
      // A claim past the capacity needs what the worker itself takes, too.
      ledger.limit() == 0 ? pool_.Vacate(gpu, Closer(state.room))
                          : pool_.Flush(gpu, Closer(state.room));
    }
    if (state.emptying.open) Free(gpu, ledger.taken(), state.emptying);
    if (state.room.open) Free(gpu, ledger.taken() - ledger.limit(), state.room);
  }
  if (lacking_host_bytes_ > 0) {
    mover_.EvictCaches(kHostMemory, lacking_host_bytes_, Caches::Urgency::kIdle);
  }
}

// The worker goes only once all that can be saved has left it. If the op ends first, it stays.
void GpuGate::ReplaceIfOverdue(int32_t gpu) {
  Request& stopping = gpus_[gpu].stopping;
  const Worker* const worker = pool_.OverdueWorker(gpu);
  if (stopping.open != (worker != nullptr)) {
    stopping = {};
    if (worker != nullptr) Open(stopping, [] {});
    OnChanged();
  }
  if (worker == nullptr) return;
  const int32_t memory = costs_.machine()->MemoryOf(gpu);
  const int64_t lacking_before = lacking_host_bytes_;
  mover_.SpillToOtherGpu(
      gpu, [this](int32_t other) { return CurrentMachine()->devices[other].takes_jobs(); });
  Free(gpu, pool_.LedgerOf(gpu).taken(), stopping);
  // A named tensor that goes with the worker is read from the disk again when a job needs it.
  const bool would_lose_tensors =
      lacking_host_bytes_ > lacking_before && !mover_.HoldsOnlyStoredTensors(gpu);
  const auto is_leaving = [&](const JobTable::value_type& it) {
    return BytesHeldBy(*it.second, memory) > 0 && !worker->HoldsUp(it.first);
  };
  if (mover_.IsMovingTensorsOf(gpu) || would_lose_tensors ||
      std::ranges::any_of(jobs_, is_leaving)) {
    return;
  }
  pool_.Replace(gpu);
  stopping = {};
  OnChanged();
}

void GpuGate::Free(int32_t gpu, int64_t excess, const Request& request) {
  if (mover_.IsMovingTensorsOf(gpu)) return;
  const int32_t memory = costs_.machine()->MemoryOf(gpu);
  const int64_t idle = mover_.IdleSlabBytes(memory, /*all_caches=*/true);
  lacking_host_bytes_ += mover_.Spill(gpu, excess, nullptr);
  excess -= idle;
  if (request.on_done == nullptr || executor_.Now() < request.since + kGrace) return;
  std::vector<JobRef> running;
  for (const auto& [id, job] : jobs_) {
    const int64_t held = BytesHeldBy(*job, memory);
    if (job->state == Job::State::kHalted) excess -= held;
    if (job->state == Job::State::kRunning && held > 0) running.push_back(job);
  }
  // The youngest have the least to lose.
  std::ranges::sort(running, std::greater(), &Job::id);
  for (const JobRef& job : running) {
    // Its inputs may have been counted as idle too, so a GPU that must be empty spares no job.
    if (excess <= 0 && &request == &gpus_[gpu].room) break;
    excess -= BytesHeldBy(*job, memory);
    lacking_host_bytes_ += events_.evict(job, gpu);
  }
}

}  // namespace gpuyard::server
