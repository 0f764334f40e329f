// Random jobs, leases and faults against the real job table, scheduler, pool and lease manager. It
// checks, as it goes, that no pin is broken, no cap or quota is passed and no lease is trespassed
// on.
#pragma once

#include <filesystem>

#include "gpuyard/errors.h"
#include "server/leases/lease_manager.h"
#include "server/models/model_store.h"
#include "server/service/job_registry.h"
#include "server/store/schema.h"
#include "server/tensors/keeping_service.h"
#include "tests/server/lease_fakes.h"
#include "tests/server/scheduler_fixture.h"
#include "tests/server/simulated_worker.h"

namespace gpuyard::server {

// Use it only from the executor's actions.
class Simulation {
 public:
  struct Tally {
    int submitted = 0;
    int finished = 0;
    int leases_asked = 0;
    int leases_ended = 0;
    double longest_job = 0;
    double longest_lease_wait = 0;
    std::map<std::string, int> outcomes;        // By error reason or warning; "" for success.
    std::map<std::string, int> model_outcomes;  // By error.
    std::set<std::string> limits_met;
    int64_t most_host_bytes = 0;
    int64_t most_disk_bytes = 0;
  };

  // With models, a third of the jobs call one whole, the host's memory is tight, users have
  // quotas, and small results are kept on a small disk.
  enum class Mix : uint8_t { kOps, kModels };

  static constexpr int64_t kTightHostBytes = 600 * kMiB;
  static constexpr int64_t kDiskBytes = 3 * kMiB / 2;

  // A lease lasts up to 20 `tick`s.
  Simulation(Executor& executor, Store::Thread store_thread, uint32_t seed, Clock::duration tick,
             Mix mix = Mix::kOps)
      : executor_(executor),
        tick_(tick),
        mix_(mix),
        random_(seed),
        pool_(executor, SimulatedInventory(mix), Launcher()),
        store_(executor, *database_, store_thread),
        leases_(executor, scheduler_.sharing(), readings_, processes_, store_,
                {.cards = Must(ListCards(pool_.inventory(), {}))}) {
    for (int32_t device = 0; device <= kGpus; ++device) {
      devices_[device].physical_bytes = pool_.inventory().devices[device].memory_bytes;
      devices_[device].on_stage = [this, device](const RunStage& run) { Judge(device, run); };
      devices_[device].on_call = [this, device] {
        EXPECT_FALSE(leased_whole_[device]) << "a model ran on leased GPU " << device;
      };
    }
    for (int i = 0; i < 60; ++i) recipes_.push_back(NewRecipe(i));
    if (mix == Mix::kOps) return;
    scheduler_.SetModels(models_);
    UploadModels();
    for (int i = 0; i < 30; ++i) recipes_.push_back(NewModelRecipe());
  }

  ~Simulation() { std::filesystem::remove_all(folder_); }

  const Tally& tally() const { return tally_; }
  bool is_quiet() const {
    return tally_.finished == tally_.submitted && tally_.leases_ended == tally_.leases_asked;
  }

  // Submits a job, and perhaps does more.
  void Step() {
    SubmitJob();
    if (OneIn(25)) AskForLease();
    if (OneIn(150)) KillWorker();
    if (OneIn(60)) TakeMemoryFromOutside();
    if (residents_.size() > 8) FreeOldestResident();
    for (int32_t device = 0; device <= kGpus; ++device) {
      EXPECT_LE(pool_.LedgerOf(device).live(), pool_.LedgerOf(device).capacity());
    }
  }

  // Notes what the kernel says that the host's slabs and the named tensors' files take.
  void Measure() {
    int64_t host_bytes = 0;
    int64_t disk_bytes = 0;
    std::error_code absent;
    for (const auto& file : std::filesystem::directory_iterator("/proc/self/fd")) {
      if (!read_symlink(file, absent).string().starts_with("/memfd:gpuyard")) continue;
      host_bytes += static_cast<int64_t>(file.file_size());
    }
    for (const auto& file : std::filesystem::directory_iterator(folder_, absent)) {
      disk_bytes += static_cast<int64_t>(file.file_size());
    }
    tally_.most_host_bytes = std::max(tally_.most_host_bytes, host_bytes);
    tally_.most_disk_bytes = std::max(tally_.most_disk_bytes, disk_bytes);
  }

  // Frees the resident tensors, and returns what is then still on the books.
  int64_t Leftovers() {
    while (!residents_.empty()) FreeOldestResident();
    for (const ModelRef& model : models_.List(kModelUser)) {
      models_.EndJob(*model);
      models_.Unload(kModelUser, model->content->id);
    }
    int64_t count = std::ssize(scheduler_.ActiveJobs()) + std::ssize(leases_.List());
    for (int32_t device = 0; device <= kGpus; ++device) {
      count += pool_.LedgerOf(device).live() + scheduler_.workload().job_counts()[device];
    }
    return count;
  }

 private:
  static constexpr int32_t kGpus = 4;
  static constexpr const char* kModelUser = "user0";
  // What a worker takes beside the ledger, which covers the slab of its small blocks.
  static constexpr int64_t kOverhead = 16 * kMiB;

  static constexpr int kQuotaJobs = 18;
  static constexpr int64_t kQuotaResident = 64 * kMiB;

  struct Recipe {
    JobRequest request;
    std::vector<int32_t> pins;  // For each node.
    bool all_pinned = true;
  };

  struct Watcher final : JobObserver {
    void OnAdmitted(const std::vector<HostBytes>& feeds) override { on_admitted(feeds); }
    void OnFinished(absl::StatusOr<JobResult> result) override { on_finished(std::move(result)); }

    std::function<void(const std::vector<HostBytes>&)> on_admitted;
    std::function<void(absl::StatusOr<JobResult>)> on_finished;
  };

  WorkerLauncher Launcher() {
    return [this](const DeviceInfo& device, WorkerLink::Events events) {
      return std::make_unique<SimulatedWorker>(
          executor_, std::move(events), devices_[device.is_gpu ? device.index : kGpus], random_);
    };
  }

  static Inventory SimulatedInventory(Mix mix) {
    Inventory inventory = FourGpus();
    if (mix == Mix::kModels) inventory.devices[kGpus].usable_bytes = kTightHostBytes;
    for (DeviceInfo& device : inventory.devices) {
      device.memory_bytes = device.usable_bytes + kOverhead;
      if (device.is_gpu) device.uuid = absl::StrCat("GPU-a", device.index);
      // A replica on a real card would take more than these have.
      device.emulated = device.is_gpu && mix == Mix::kModels;
      // A named tensor is loaded from the disk by its device's name, so that must be a real one.
      if (mix == Mix::kModels) {
        device.name = absl::StrCat(device.is_gpu ? "/device:GPU:" : "/device:CPU:", device.index);
      }
    }
    inventory.devices[1].cores.threads = 2;
    return inventory;
  }

  static LimitOptions LimitsOf(Mix mix) {
    if (mix == Mix::kOps) return {};
    return {.quota_jobs = kQuotaJobs, .quota_resident = kQuotaResident};
  }

  int Below(int limit) { return static_cast<int>(random_() % limit); }
  bool OneIn(int count) { return Below(count) == 0; }
  Clock::duration Ticks(int most) { return tick_ * Below(most + 1); }

  // A chain from one square input. A few are too large for one GPU, or long enough to be planned
  // off the executor.
  Recipe NewRecipe(int index) {
    Recipe recipe;
    TestGraph graph;
    const int32_t home = OneIn(2) ? kNone : Below(kGpus + 1);
    const auto hint = [&] {
      const int32_t pin = recipe.pins.emplace_back(OneIn(6) ? Below(kGpus) : home);
      recipe.all_pinned = recipe.all_pinned && pin != kNone;
      if (pin == kNone) return std::string(OneIn(3) ? "gpu" : "");
      return pin == kGpus ? std::string("/cpu:0") : absl::StrCat("/gpu:", pin);
    };
    const bool many_nodes = index == 0;
    const TensorType type =
        Matrix(many_nodes ? 8 : std::array{16, 512, 1024, 2048, 2048, 2560, 3328}[Below(7)]);
    const std::string input = graph.Input(type, hint());
    std::string last = input;
    for (int i = many_nodes ? 510 : 1 + Below(3); i > 0; --i) {
      const std::string device = many_nodes ? "" : hint();
      last = graph.Add(OneIn(2) && !many_nodes ? "MatMul" : "Add", {input, last}, device);
    }
    recipe.all_pinned = recipe.all_pinned && !many_nodes;
    recipe.request = {.graph = graph.Check({last}),
                      .inputs = {JobInput{type, JobInput::Streamed{}}}};
    if (OneIn(5)) {
      recipe.request.loop = PlanOptions::Loop{{{0, 0}}};
      recipe.request.repeat = 1 + Below(OneIn(4) ? 400 : 30);
    }
    return recipe;
  }

  // Of the three models, one keeps its input's shape, one says that its rows vary, and one hides
  // it.
  void UploadModels() {
    for (const std::string id : {"same", "varying", "boastful"}) {
      const auto content = std::make_shared<ModelContent>();
      content->id = id;
      content->bytes = kMiB;
      content->block = Must(pool_.host_ledger().Allocate({{{kMiB}}}))[0];
      const Shape open = {kUnknownSize, kUnknownSize};
      content->inputs = {{"x", "float32", open, {"N", "M"}}};
      content->outputs = {
          {id == "same" ? "y" : "rows", "float32", open, {id == "varying" ? "K" : "N", "M"}}};
      content->outline.bodies.resize(1);
      // As a job would, this keeps its files but not its replicas.
      models_.BeginJob(*models_.Add(kModelUser, id, content));
    }
  }

  // A chain of calls and ops.
  Recipe NewModelRecipe() {
    Recipe recipe{.all_pinned = false};
    TestGraph graph;
    const auto hint = [&] {
      const int32_t pin = recipe.pins.emplace_back(OneIn(2) ? kNone : Below(kGpus + 1));
      if (pin == kNone) return std::string();
      return pin == kGpus ? std::string("/cpu:0") : absl::StrCat("/gpu:", pin);
    };
    const TensorType type = Matrix(std::array{16, 512, 1024, 2048}[Below(4)]);
    std::string last = graph.Input(type, hint());
    for (int i = 1 + Below(2); i > 0; --i) {
      const std::string model = std::array{"same", "same", "varying", "boastful"}[Below(4)];
      last =
          graph.Add("Model", {last}, hint(), {{"model", {model}}, {"run", {std::string("whole")}}});
      if (OneIn(2)) last = graph.Add("Add", {last, last}, hint());
    }
    recipe.request = {.graph = graph.Check({last}),
                      .inputs = {JobInput{type, JobInput::Streamed{}}}};
    return recipe;
  }

  void SubmitJob() {
    const uint64_t id = jobs_.NewId();
    ++tally_.submitted;
    const Recipe& recipe = recipes_[Below(static_cast<int>(recipes_.size()))];
    JobRequest request = recipe.request;
    request.caller.user = absl::StrCat("user", Below(3));
    if (!request.graph->model_calls.empty()) request.caller.user = kModelUser;
    request.priority = OneIn(5) ? Below(3) - 1 : 0;
    if (OneIn(4)) request.keep = {{}};
    if (mix_ == Mix::kModels && !request.keep.empty() &&
        ByteSize(request.inputs[0]->type) <= kMiB) {
      request.keep = {{.name = absl::StrCat("tensor", id), .lifetime = std::chrono::hours(1)}};
    }
    for (const Resident& resident : residents_) {
      if (resident.owner != request.caller.user || resident.type != request.inputs[0]->type)
        continue;
      request.inputs[0]->content = JobInput::InResident{resident.id};
    }
    const auto watcher = std::make_shared<Watcher>();
    watcher->on_admitted = [this, id](const std::vector<HostBytes>& feeds) {
      if (feeds.empty() || feeds[0].block == nullptr) return;
      executor_.PostAfter(Ticks(OneIn(20) ? 10 : 0), [this, id] { jobs_.FeedArrived(id, 0); });
    };
    watcher->on_finished = [this, id, &recipe, start = executor_.Now()](auto result) {
      EXPECT_TRUE(finished_.insert(id).second);
      ++tally_.finished;
      tally_.limits_met.insert(ErrorField(result.status(), "limit"));
      tally_.longest_job = std::max(tally_.longest_job, ToSeconds(executor_.Now() - start));
      ++tally_.outcomes[absl::IsCancelled(result.status()) ? "cancelled"
                                                           : ErrorReason(result.status())];
      if (!recipe.request.graph->model_calls.empty()) {
        ++tally_.model_outcomes[result.ok() ? "" : result.status().ToString()];
      }
      if (result.ok()) Collect(recipe, *std::move(result));
    };
    recipe_of_job_[id] = &recipe;
    jobs_.Submit(id, std::move(request), {}, watcher);
    if (mix_ == Mix::kModels) CheckQuotas();
    if (!OneIn(20)) return;
    executor_.PostAfter(Ticks(2), [this, id] { jobs_.Cancel(id, absl::CancelledError()); });
  }

  void CheckQuotas() {
    std::map<std::string, int> jobs;
    std::map<std::string, int64_t> bytes;
    for (const JobRecord& job : jobs_.List()) {
      // The server's own copies to and from the disk are outside the quota.
      if (recipe_of_job_.contains(job.id)) ++jobs[job.owner];
      EXPECT_LE(jobs[job.owner], kQuotaJobs);
    }
    for (const Resident& it : residents_) {
      bytes[it.owner] += ByteSize(it.type);
      EXPECT_LE(bytes[it.owner], kQuotaResident);
    }
  }

  void Collect(const Recipe& recipe, JobResult result) {
    for (size_t node = 0; node < recipe.pins.size(); ++node) {
      if (recipe.pins[node] == kNone) continue;
      EXPECT_EQ(result.planned.plan->report.placement[node].device, recipe.pins[node]);
    }
    EXPECT_EQ(result.iterations, recipe.request.repeat);
    for (const std::string& warning : result.warnings) {
      ++tally_.outcomes[warning.substr(0, warning.rfind(' '))];
    }
    for (Resident& kept : result.kept) {
      kept.block = nullptr;
      residents_.push_back(std::move(kept));
    }
    // As gRPC's threads do.
    executor_.Offload([outputs = std::move(result.outputs)] {});
  }

  void FreeOldestResident() {
    scheduler_.residents().Free(residents_.front().owner, residents_.front().id);
    residents_.pop_front();
  }

  void Judge(int32_t device, const RunStage& run) {
    EXPECT_FALSE(leased_whole_[device]) << "a stage ran on leased GPU " << device;
    const auto found = recipe_of_job_.find(run.job);
    if (found == recipe_of_job_.end() || run.steps == nullptr || !found->second->all_pinned) return;
    const bool computes = std::ranges::any_of(*run.steps, [](const server::Step& step) {
      return step.kernel.As<CopyKernel>() == nullptr;
    });
    EXPECT_TRUE(!computes || std::ranges::count(found->second->pins, device) > 0)
        << "job " << run.job << " broke a pin";
  }

  void AskForLease() {
    ++tally_.leases_asked;
    const LeaseCaller caller{absl::StrCat("user", Below(3))};
    const GpuWish wish{.count = OneIn(4) ? 1 + Below(kGpus) : 1,
                       .memory_bytes = OneIn(3) ? (10 + Below(60)) * kMiB : 0};
    leases_.Acquire(caller, {.wish = wish, .duration = std::chrono::hours(1)},
                    [this, caller, asked = executor_.Now()](const absl::StatusOr<Lease>& lease,
                                                            const std::string& key) {
                      ASSERT_TRUE(lease.ok()) << lease.status();
                      if (lease->state != Lease::State::kHeld) return;
                      const double wait = ToSeconds(executor_.Now() - asked);
                      tally_.longest_lease_wait = std::max(tally_.longest_lease_wait, wait);
                      Hold(caller, *lease, key);
                    });
  }

  void Hold(const LeaseCaller& caller, const Lease& lease, const std::string& key) {
    const int64_t share = lease.wish.memory_bytes;
    for (const int32_t gpu : lease.gpus) {
      const SimulatedDevice& device = devices_[gpu];
      EXPECT_FALSE(leased_whole_[gpu]) << "GPU " << gpu << " was leased twice";
      EXPECT_TRUE(share > 0 || (device.workers.empty() && shared_bytes_[gpu] == 0));
      leased_whole_[gpu] = share == 0;
      shared_bytes_[gpu] += share;
      EXPECT_LE(device.allocated_bytes + shared_bytes_[gpu], device.physical_bytes);
    }
    leases_.Renew(caller, {lease.id, key}, [](const auto&) {});
    executor_.PostAfter(Ticks(20), [=, this] {
      for (const int32_t gpu : lease.gpus) {
        leased_whole_[gpu] = false;
        shared_bytes_[gpu] -= share;
      }
      leases_.Release(caller, lease.id, key, [this](const auto&) { ++tally_.leases_ended; });
    });
  }

  void KillWorker() {
    const std::set<SimulatedWorker*>& workers = devices_[Below(kGpus + 1)].workers;
    if (!workers.empty()) (*workers.begin())->Kill();
  }

  // The server learns of it late, as from a reading.
  void TakeMemoryFromOutside() {
    const int32_t gpu = Below(kGpus);
    SimulatedDevice& device = devices_[gpu];
    if (device.outside_bytes > 0) return;
    device.outside_bytes = std::min(device.physical_bytes - device.allocated_bytes, 80 * kMiB);
    const auto report = [this, gpu] {
      scheduler_.sharing().SetOutsideUse(gpu, {devices_[gpu].outside_bytes});
    };
    executor_.PostAfter(5 * tick_, report);
    executor_.PostAfter(5 * tick_ + Ticks(20), [&device, report] {
      device.outside_bytes = 0;
      report();
    });
  }

  Executor& executor_;
  const Clock::duration tick_;
  const Mix mix_;
  const std::filesystem::path folder_ = absl::StrCat(testing::TempDir(), "simulation-", getpid());
  std::mt19937 random_;
  std::array<SimulatedDevice, kGpus + 1> devices_;
  Pool pool_;
  Scheduler scheduler_{executor_, pool_, {}};
  ModelStore models_{executor_, pool_, scheduler_.machine(), Launcher(), {}};
  const std::vector<GpuReading> truth_{kGpus, {.processes = std::vector<GpuProcess>()}};
  FakeReadings readings_{executor_, truth_};
  FakeProcesses processes_{executor_};
  std::unique_ptr<Database> database_ = Must(Database::Open({}, Migrations()));
  Store store_;
  LeaseManager leases_;
  JobRegistry registry_{executor_, scheduler_, {.limits = LimitsOf(mix_)}};
  TensorCopier copier_{executor_, scheduler_, registry_};
  TensorStore tensors_{
      executor_, store_, scheduler_, copier_, {.disk_bytes = kDiskBytes, .folder = folder_}};
  KeepingService jobs_{executor_, registry_, scheduler_.residents(), tensors_};

  std::vector<Recipe> recipes_;
  std::map<uint64_t, const Recipe*> recipe_of_job_;
  std::set<uint64_t> finished_;
  std::deque<Resident> residents_;
  std::array<bool, kGpus + 1> leased_whole_{};
  std::array<int64_t, kGpus> shared_bytes_{};
  Tally tally_;
};

}  // namespace gpuyard::server
