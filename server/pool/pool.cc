#include "server/pool/pool.h"

#include <absl/strings/str_cat.h>
#include <sys/resource.h>

#include <algorithm>
#include <set>

#include "common/status_macros.h"
#include "server/base/log.h"

namespace gpuyard::server {
namespace {

// For a worker that has been told to go.
constexpr std::chrono::seconds kExitPatience{3};
constexpr int64_t kDriverGranule = int64_t{2} << 20;

// The host's slabs then take at most half of the descriptors, and of the mappings that Linux
// allows.
int64_t ManyHostSlabs() {
  constexpr rlim_t kMappings = 65530;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int64_t>(std::max<rlim_t>(std::min(limit.rlim_cur, kMappings) / 8, 1));
}

}  // namespace

Pool::Pool(Executor& executor, Inventory inventory, WorkerLauncher launcher)
    : executor_(executor),
      inventory_(std::move(inventory)),
      launcher_(std::move(launcher)),
      first_cpu_(
          static_cast<int32_t>(std::ranges::count(inventory_.devices, true, &DeviceInfo::is_gpu))),
      devices_(inventory_.devices.size()) {
  for (int32_t device = 0; device <= first_cpu_; ++device) {
    const bool on_host = device == first_cpu_;
    const auto release = [this, device, on_host](const Slab& slab) {
      on_host ? ReleaseHostSlab(slab) : ReleaseGpuSlab(device, slab);
    };
    Ledger::Options options{inventory_.devices[device].usable_bytes, on_host,
                            [this] { on_memory_freed_(); }, release};
    if (inventory_.devices[device].card.has_value()) options.granule = kDriverGranule;
    if (on_host) options.many_slabs = ManyHostSlabs();
    ledgers_.push_back(std::make_unique<Ledger>(executor_, std::move(options)));
  }
}

int Pool::WorkerPid(int32_t device) const {
  return devices_[device].worker == nullptr ? 0 : devices_[device].worker->link().pid();
}

absl::StatusOr<Worker*> Pool::WorkerFor(int32_t device) {
  DeviceState& state = devices_[device];
  state.last_used = executor_.Now();
  if (state.worker != nullptr) return state.worker;
  if (shutting_down_) return absl::UnavailableError("the server is shutting down");
  const DeviceInfo& info = inventory_.devices[device];
  const auto on_exit = [this, device](Worker& worker, const StageDone& failure) {
    OnExit(device, worker, failure);
  };
  ASSIGN_OR_RETURN(std::unique_ptr<Worker> worker,
                   Worker::Launch(launcher_, device, info, on_exit));
  LogInfo(absl::StrCat(info.name, ": started worker ", worker->link().pid()));
  state.worker = workers_.emplace_back(std::move(worker)).get();
  on_worker_started_(device, *state.worker);
  return state.worker;
}

absl::StatusOr<Worker*> Pool::StartReplica(const WorkerLauncher& launcher, int32_t device,
                                           std::function<void(const StageDone&)> on_exit) {
  if (shutting_down_) return absl::UnavailableError("the server is shutting down");
  const DeviceInfo& info = inventory_.devices[device];
  const auto exited = [this, device, on_exit = std::move(on_exit)](Worker& worker,
                                                                   const StageDone& failure) {
    on_exit(failure);
    OnExit(device, worker, failure);
  };
  ASSIGN_OR_RETURN(std::unique_ptr<Worker> worker, Worker::Launch(launcher, device, info, exited));
  worker->is_replica = true;
  LogInfo(absl::StrCat(info.name, ": started model worker ", worker->link().pid()));
  return workers_.emplace_back(std::move(worker)).get();
}

void Pool::Run(int32_t device, Lane lane, StageOrder order) {
  DeviceState& state = devices_[device];
  std::deque<StageOrder>& held = state.held[static_cast<size_t>(lane)];
  const auto is_new = [](const Block* block) {
    return !block->slab->fd.valid() && !block->slab->gpu.has_value();
  };
  if (!held.empty() || (!state.Settled() && std::ranges::any_of(order.blocks, is_new))) {
    return held.push_back(std::move(order));
  }
  Send(device, lane, std::move(order));
}

void Pool::ShareWithReplica(int32_t device, StageOrder order,
                            absl::AnyInvocable<void(StageOrder)> run) {
  std::vector<const Block*> on_card = order.blocks;
  std::erase_if(on_card, [](const Block* block) { return block->slab->fd.valid(); });
  if (on_card.empty()) return run(std::move(order));
  order.on_done = [this, device,
                   on_done = std::move(order.on_done)](const StageDone& done) mutable {
    std::string& fault = devices_[device].sharing_fault;
    if (done.outcome == StageDone::Outcome::kNoPeerAccess && fault.empty()) {
      fault = done.message;
      LogWarning(absl::StrCat("the tensors of whole models on ", inventory_.devices[device].name,
                              " now go through the host: ", fault));
    }
    on_done(done);
  };
  auto proceed = [this, order = std::move(order),
                  run = std::move(run)](const StageDone& exported) mutable {
    if (exported.outcome != StageDone::Outcome::kOk) return Answer(std::move(order), exported);
    DistrustDyingPeers(std::nullopt, order);
    run(std::move(order));
  };
  const auto is_ready = [](const Block* block) {
    return block->slab->handle.has_value() && !block->slab->lost;
  };
  if (std::ranges::all_of(on_card, is_ready)) return proceed(StageDone());
  // It belongs to no job, since a stage that is cancelled exports nothing.
  Run(device, Lane::kCompute,
      {.steps = std::make_shared<std::vector<Step>>(),
       .blocks = std::move(on_card),
       .on_done = std::move(proceed),
       .exports = true});
}

void Pool::Send(int32_t device, Lane lane, StageOrder order) {
  if (std::ranges::any_of(order.blocks, [](const Block* block) { return block->slab->lost; })) {
    return Answer(std::move(order), {StageDone::Outcome::kFatal, kLostDataCause});
  }
  DistrustDyingPeers(device, order);
  const absl::StatusOr<Worker*> worker = WorkerFor(device);
  if (worker.ok()) return (*worker)->Run(lane, std::move(order));
  Answer(std::move(order),
         {.outcome = StageDone::Outcome::kFatal,
          .message = absl::StrCat("it has no worker: ", worker.status().message()),
          .suspect = true});
}

// A worker's memory goes as it dies, and a stage that read it may answer before we hear of the
// death.
void Pool::DistrustDyingPeers(std::optional<int32_t> own, StageOrder& order) {
  std::set<int32_t> peers;
  for (const Block* block : order.blocks) {
    if (block->slab->gpu.has_value() && block->slab->gpu != own) peers.insert(*block->slab->gpu);
  }
  if (peers.empty()) return;
  order.on_done = [this, peers, on_done = std::move(order.on_done)](const StageDone& done) mutable {
    const bool dying = std::ranges::any_of(peers, [&](int32_t gpu) {
      return devices_[gpu].worker != nullptr && devices_[gpu].worker->link().IsExiting();
    });
    on_done(dying ? StageDone{StageDone::Outcome::kFatal, kLostDataCause} : done);
  };
}

void Pool::Answer(StageOrder order, StageDone done) {
  executor_.Post(
      [on_done = std::move(order.on_done), done = std::move(done)]() mutable { on_done(done); });
}

void Pool::Cancel(int32_t device, Lane lane, uint64_t job) {
  DeviceState& state = devices_[device];
  if (state.worker != nullptr) state.worker->Cancel(lane, job);
  std::deque<StageOrder>& held = state.held[static_cast<size_t>(lane)];
  for (auto order = held.begin(); order != held.end();) {
    if (order->job != job) {
      ++order;
      continue;
    }
    Answer(std::move(*order), {});
    order = held.erase(order);
  }
}

bool Pool::RunsCancelledStage(int32_t device) const {
  return std::ranges::any_of(workers_, [&](const std::shared_ptr<Worker>& worker) {
    return worker->device() == device && worker->RunsCancelledStage();
  });
}

const Worker* Pool::OverdueWorker(int32_t gpu) const {
  const Worker* const worker = devices_[gpu].worker;
  return worker != nullptr && worker->IsOverdue() ? worker : nullptr;
}

void Pool::Replace(int32_t gpu) {
  Worker* const worker = devices_[gpu].worker;
  LogInfo(absl::StrCat(inventory_.devices[gpu].name, ": ", kReplacedCause));
  Retire(gpu);
  worker->Kill({StageDone::Outcome::kFatal, kReplacedCause});
}

void Pool::ReleaseHostSlab(const Slab& slab) {
  for (const std::shared_ptr<Worker>& worker : workers_) {
    if (worker->is_replica || devices_[worker->device()].worker == worker.get()) {
      worker->Unmap(slab.id);
    }
  }
}

void Pool::ReleaseGpuSlab(int32_t gpu, const Slab& slab) {
  DeviceState& state = devices_[gpu];
  if (state.worker == nullptr) return;
  const int32_t closing_before = state.closing;
  for (const std::shared_ptr<Worker>& worker : workers_) {
    if (worker->Imports(slab.id)) CloseImport(gpu, *worker, slab.id);
  }
  if (state.closing == closing_before) return state.worker->Free(slab.id);
  state.to_free.push_back(slab.id);
}

void Pool::CloseImport(int32_t gpu, Worker& importer, uint64_t slab) {
  ++devices_[gpu].closing;
  importer.Close(slab, [this, gpu] {
    --devices_[gpu].closing;
    Proceed(gpu);
  });
}

void Pool::Proceed(int32_t device) {
  DeviceState& state = devices_[device];
  if (state.closing > 0) return;
  for (const uint64_t slab : std::exchange(state.to_free, {})) state.worker->Free(slab);
  for (Worker* worker : state.retired) worker->link().HangUp();
  if (!state.Settled()) return;
  for (Action& action : std::exchange(state.on_settled, {})) action();
  for (int lane = 0; lane < kLaneCount; ++lane) {
    for (StageOrder& order : std::exchange(state.held[lane], {})) {
      Send(device, static_cast<Lane>(lane), std::move(order));
    }
  }
}

void Pool::Vacate(int32_t gpu, Action on_gone) {
  Retire(gpu);
  devices_[gpu].on_settled.emplace_back(
      [this, on_gone = std::move(on_gone)]() mutable { executor_.Post(std::move(on_gone)); });
  Proceed(gpu);
}

void Pool::Flush(int32_t gpu, Action on_done) {
  Action post = [this, on_done = std::move(on_done)]() mutable {
    executor_.Post(std::move(on_done));
  };
  devices_[gpu].on_settled.emplace_back([this, gpu, post = std::move(post)]() mutable {
    Worker* const worker = devices_[gpu].worker;
    worker == nullptr ? post() : worker->AwaitFrees(std::move(post));
  });
  Proceed(gpu);
}

void Pool::ReleaseIdle() {
  const Clock::time_point now = executor_.Now();
  for (const std::unique_ptr<Ledger>& ledger : ledgers_)
    ledger->ReleaseIdleSince(now - kCacheLifetime);
  for (int32_t gpu = 0; gpu < first_cpu_; ++gpu) {
    if (LedgerOf(gpu).live() > 0) devices_[gpu].last_used = now;
    if (now - devices_[gpu].last_used >= kIdleGpuWorkerLifetime) Retire(gpu);
  }
}

void Pool::Supervise(int64_t hang_seconds) {
  // A copy, since abandoning one may start another.
  for (const std::shared_ptr<Worker>& worker : std::vector(workers_)) {
    if (worker->Supervise(hang_seconds)) Abandon(*worker);
  }
}

void Pool::Abandon(Worker& worker) {
  const int32_t device = worker.device();
  DeviceState& state = devices_[device];
  const std::string cause =
      absl::StrCat("its worker (pid ", worker.link().pid(), ") was killed but is still there");
  LogWarning(absl::StrCat(inventory_.devices[device].name, ": ", cause));
  for (const uint64_t slab : worker.MappedSlabs()) host_ledger().StopReusing(slab);
  if (state.worker == &worker) {
    ++state.faults;
    state.retired.push_back(&worker);
    Detach(device);
  }
  state.stuck.push_back(&worker);
  on_fault_(device, cause);
  worker.Abandon();
  for (std::deque<StageOrder>& held : state.held) {
    for (StageOrder& order : std::exchange(held, {})) {
      Answer(std::move(order), {StageDone::Outcome::kFatal, cause});
    }
  }
}

void Pool::Shutdown(Action on_done) {
  shutting_down_ = true;
  if (workers_.empty()) return on_done();
  on_shut_down_ = std::move(on_done);
  for (const std::shared_ptr<Worker>& worker : workers_) {
    if (worker->is_replica) worker->Kill({StageDone::Outcome::kFatal, "the server has stopped"});
  }
  for (int32_t device = 0; device < std::ssize(devices_); ++device) Retire(device);
}

void Pool::Detach(int32_t device) {
  DeviceState& state = devices_[device];
  state.worker = nullptr;
  if (device >= first_cpu_) return;
  state.to_free.clear();
  for (const std::shared_ptr<Worker>& worker : workers_) {
    for (const uint64_t slab : worker->ImportsFrom(device)) CloseImport(device, *worker, slab);
  }
  LedgerOf(device).LoseAll();
}

void Pool::Retire(int32_t device) {
  Worker* const worker = devices_[device].worker;
  if (worker == nullptr) return;
  devices_[device].retired.push_back(worker);
  Detach(device);
  Proceed(device);
  const std::weak_ptr<Worker> weak =
      *std::ranges::find(workers_, worker, &std::shared_ptr<Worker>::get);
  executor_.PostAfter(kExitPatience, [weak] {
    if (const std::shared_ptr<Worker> stuck = weak.lock()) {
      stuck->Kill({StageDone::Outcome::kFatal, "its worker did not leave when told to"});
    }
  });
}

void Pool::OnExit(int32_t device, Worker& worker, const StageDone& failure) {
  if (devices_[device].worker == &worker) {
    LogWarning(absl::StrCat(inventory_.devices[device].name, ": ", failure.message));
    ++devices_[device].faults;
    Detach(device);
    // Otherwise other programs left no room for a worker, which is not the device's fault.
    if (failure.outcome == StageDone::Outcome::kFatal) on_fault_(device, failure.message);
  }
  std::erase(devices_[device].retired, &worker);
  std::erase(devices_[device].stuck, &worker);
  std::erase_if(workers_, [&](const std::shared_ptr<Worker>& it) { return it.get() == &worker; });
  Proceed(device);
  if (workers_.empty() && on_shut_down_ != nullptr) std::exchange(on_shut_down_, nullptr)();
}

}  // namespace gpuyard::server
