#include "server/pool/pool.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/status_macros.h"
#include "server/base/log.h"

namespace gpuyard::server {
namespace {

// For a worker that has been told to go.
constexpr std::chrono::seconds kExitPatience{3};
constexpr int64_t kDriverGranule = int64_t{2} << 20;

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
      for (int32_t i = 0; i < std::ssize(devices_); ++i) {
        if (devices_[i].worker != nullptr && (on_host || i == device))
          devices_[i].worker->Release(slab);
      }
    };
    ledgers_.push_back(std::make_unique<Ledger>(
        executor_,
        Ledger::Options{inventory_.devices[device].usable_bytes, on_host,
                        [this] { on_memory_freed_(); }, release,
                        inventory_.devices[device].card.has_value() ? kDriverGranule : 1}));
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
  const auto on_exit = [this, device](Worker& worker, const std::string& cause) {
    OnExit(device, worker, cause);
  };
  ASSIGN_OR_RETURN(std::unique_ptr<Worker> worker, Worker::Launch(launcher_, info, on_exit));
  LogInfo(absl::StrCat(info.name, ": started worker ", worker->link().pid()));
  return state.worker = workers_.emplace_back(std::move(worker)).get();
}

void Pool::Run(int32_t device, Lane lane, StageOrder order) {
  const absl::StatusOr<Worker*> worker = WorkerFor(device);
  if (worker.ok()) return (*worker)->Run(lane, std::move(order));
  executor_.Post([on_done = std::move(order.on_done), status = worker.status()]() mutable {
    on_done({StageDone::Outcome::kFatal, absl::StrCat("it has no worker: ", status.message())});
  });
}

void Pool::Cancel(int32_t device, Lane lane, uint64_t job) {
  if (devices_[device].worker != nullptr) devices_[device].worker->Cancel(lane, job);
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

void Pool::Shutdown(Action on_done) {
  shutting_down_ = true;
  if (workers_.empty()) return on_done();
  on_shut_down_ = std::move(on_done);
  for (int32_t device = 0; device < std::ssize(devices_); ++device) Retire(device);
}

Worker* Pool::Detach(int32_t device) {
  Worker* worker = std::exchange(devices_[device].worker, nullptr);
  if (worker != nullptr && device < first_cpu_) LedgerOf(device).LoseAll();
  return worker;
}

void Pool::Retire(int32_t device) {
  Worker* worker = Detach(device);
  if (worker == nullptr) return;
  worker->link().HangUp();
  const std::weak_ptr<Worker> weak =
      *std::ranges::find(workers_, worker, &std::shared_ptr<Worker>::get);
  executor_.PostAfter(kExitPatience, [weak] {
    if (const std::shared_ptr<Worker> stuck = weak.lock()) stuck->link().Kill();
  });
}

void Pool::OnExit(int32_t device, Worker& worker, const std::string& cause) {
  if (devices_[device].worker == &worker) {
    LogWarning(absl::StrCat(inventory_.devices[device].name, ": ", cause));
    Detach(device);
  }
  std::erase_if(workers_, [&](const std::shared_ptr<Worker>& it) { return it.get() == &worker; });
  if (workers_.empty() && on_shut_down_ != nullptr) std::exchange(on_shut_down_, nullptr)();
}

}  // namespace gpuyard::server
