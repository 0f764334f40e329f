#include "server/costs/cost_model.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "server/base/log.h"
#include "server/costs/device_family.h"

namespace gpuyard::server {
namespace {

// The times of shorter stages are mostly noise. This goes by the prediction, since choosing stages
// by their measured times would choose the disturbed ones.
constexpr double kShortestSampleSeconds = 200e-6;
// Stages of many steps are sampled, so that they take the executor about a hundredth of its time.
constexpr size_t kManySteps = 64;
constexpr std::chrono::microseconds kPausePerStep{10};

// Less memory than this takes no noticeable time to touch.
constexpr int64_t kLeastFreshBytes = int64_t{1} << 20;

// A change of costs is allowed every so often, and gross errors may borrow against the future. Work
// that has never been seen earns more changes, of which there can only be so many.
constexpr std::chrono::seconds kRestPerChange{10};
constexpr double kMaterialRatio = 1.08;
constexpr double kGrossRatio = 1.16;
constexpr int kBurstOfMaterialChanges = 3;
constexpr int kBurstOfGrossChanges = 16;
constexpr int kChangesPerNewFactor = 2;
constexpr double kLeastMissedSeconds = 2e-3;

constexpr std::chrono::seconds kSavePeriod{60};
constexpr std::chrono::seconds kSavePeriodOfChanges{1};

}  // namespace

CostModel::CostModel(Executor& executor, Pool& pool, std::filesystem::path folder)
    : executor_(executor),
      inventory_(pool.inventory()),
      files_(
          std::make_unique<CostFiles>(executor, inventory_.fixed_costs ? "" : std::move(folder))) {
  std::map<std::string, DeviceFamily*> by_name;
  family_of_.reserve(inventory_.devices.size());
  for (const DeviceInfo& device : inventory_.devices) {
    DeviceFamily*& family = by_name[DeviceFamily::NameOf(device, inventory_)];
    if (family == nullptr) {
      family = families_.emplace_back(std::make_unique<DeviceFamily>(device, inventory_)).get();
    }
    family->Add(device, *files_);
    family_of_.push_back(family);
  }
  Publish();
  if (inventory_.fixed_costs) return;
  pool.SetOnWorkerStarted(
      [this](int32_t device, Worker& worker) { CalibrateIfNew(device, worker); });
}

CostModel::~CostModel() = default;

void CostModel::CalibrateIfNew(int32_t device, Worker& worker) {
  DeviceFamily* const family = family_of_[device];
  if (family->calibrated() || !calibrating_.insert(family).second) return;
  const DeviceInfo& info = inventory_.devices[device];
  const Calibrate request{.has_links = info.is_gpu,
                          .is_card = info.card.has_value(),
                          .most_bytes = CalibrationBytes(info)};
  worker.Measure(request, [this, family, &info](const std::optional<Calibration>& measured) {
    calibrating_.erase(family);
    // One that measured nothing is left to the next worker.
    if (!measured.has_value() || measured->float32_flops <= 0) return;
    LogInfo(absl::StrFormat("%s: calibrated at %.1f GFLOP/s and %.1f GB/s", info.name,
                            measured->float32_flops / 1e9, measured->memory_bandwidth / 1e9));
    family->Adopt(*measured);
    Publish();
    SaveSoon({});
  });
}

void CostModel::Observe(const Plan& plan, const Stage& stage, const StageDone& done) {
  if (done.outcome == StageDone::Outcome::kNoPeerAccess) {
    return DropDirectCopies(plan, stage, done);
  }
  if (stage.seconds < kShortestSampleSeconds || done.iterations > 1 ||
      done.outcome != StageDone::Outcome::kOk || inventory_.fixed_costs) {
    return;
  }
  const Clock::time_point now = executor_.Now();
  if (stage.steps.size() > kManySteps) {
    if (now < next_long_sample_) return;
    next_long_sample_ = now + std::ssize(stage.steps) * kPausePerStep;
  }
  DeviceFamily& family = *family_of_[stage.device];
  std::optional<DeviceFamily::Sample> sample = family.SampleOf(plan, stage, done);
  if (!sample.has_value()) return;
  const DeviceFamily::Revision revision =
      family.Learn(inventory_.devices[stage.device], *std::move(sample), now);
  rested_ -= revision.new_factors * kChangesPerNewFactor * kRestPerChange;
  const bool changes =
      revision.set_apart || RepaysNewPlans(revision.seconds, revision.published_seconds);
  if (changes) Publish();
  SaveSoon(changes ? kSavePeriodOfChanges : kSavePeriod);
}

bool CostModel::RepaysNewPlans(double seconds, double published_seconds) {
  const double ratio = std::max(seconds / published_seconds, published_seconds / seconds);
  if (ratio < kMaterialRatio) return false;
  if (!machine_seen_) return true;
  missed_seconds_ += std::abs(seconds - published_seconds);
  const Clock::time_point now = executor_.Now();
  const int burst = ratio < kGrossRatio ? kBurstOfMaterialChanges : kBurstOfGrossChanges;
  if (missed_seconds_ < kLeastMissedSeconds || rested_ > now + (burst - 1) * kRestPerChange) {
    return false;
  }
  rested_ = std::max(rested_, now) + kRestPerChange;
  return true;
}

void CostModel::DropDirectCopies(const Plan& plan, const Stage& stage, const StageDone& done) {
  const auto is_direct = [](const Step& step) {
    const auto* copy = step.kernel.As<CopyKernel>();
    return copy != nullptr && copy->direction == CopyKernel::Direction::kPeer;
  };
  const auto failed =
      std::find_if(stage.steps.begin() + std::clamp<int64_t>(done.step, 0, std::ssize(stage.steps)),
                   stage.steps.end(), is_direct);
  if (failed == stage.steps.end()) return;
  const int32_t source = SourceGpuOf(plan, stage, *failed);
  if (!refused_.emplace(std::minmax(source, stage.device), done.message).second) return;
  LogWarning(absl::StrCat("copies between ", inventory_.devices[source].name, " and ",
                          inventory_.devices[stage.device].name,
                          " now go through the host: ", done.message));
  Publish();
}

void CostModel::Publish() {
  const std::vector<DeviceInfo>& devices = inventory_.devices;
  Machine machine{.capacity = {devices.back().usable_bytes},
                  .no_gpu_cause = inventory_.no_gpu_cause};
  for (int32_t device = 0; device < std::ssize(devices); ++device) {
    const DeviceInfo& info = devices[device];
    DeviceModel& model = machine.devices.emplace_back(info.name, info.uuid, info.is_gpu, info.index,
                                                      info.emulated, info.fault);
    family_of_[device]->Describe(info, model);
    if (info.is_gpu) machine.capacity.push_back(info.usable_bytes);
    for (int32_t source = 0; source < std::ssize(devices); ++source) {
      if (std::ranges::count(info.peers, devices[source].name) > 0 &&
          !refused_.contains(std::minmax(source, device))) {
        model.direct_sources.push_back(source);
      }
    }
  }
  machine_ = std::make_shared<Machine>(std::move(machine));
  machine_seen_ = false;
  missed_seconds_ = 0;
}

void CostModel::SaveSoon(Clock::duration period) {
  const Clock::time_point now = executor_.Now();
  const Clock::time_point due = std::max(now, last_saved_ + period);
  if (next_save_.has_value() && *next_save_ <= due) return;
  next_save_ = due;
  executor_.PostAfter(due - now, [this, due] {
    if (next_save_ != due) return;
    next_save_.reset();
    last_saved_ = executor_.Now();
    for (const std::unique_ptr<DeviceFamily>& family : families_) family->Save(*files_);
  });
}

double CostModel::FirstTouchSeconds(const Plan& plan, std::span<const BlockRef> slots) const {
  const auto is_fresh = [&](int32_t slot) {
    const Slot& it = plan.slots[slot];
    return it.memory == kHostMemory && it.kind != Slot::Kind::kFeed &&
           it.bytes >= kLeastFreshBytes && !slots[slot]->slab->used;
  };
  std::map<int32_t, double> seconds;  // By device.
  for (int32_t slot = 0; slot < std::ssize(slots); ++slot) {
    if (!is_fresh(slot)) continue;
    // The devices that write to it are taken to share it equally.
    std::set<int32_t> writers;
    for (const Stage& stage : plan.stages) {
      const bool writes_host =
          !inventory_.devices[stage.device].is_gpu || stage.lane == Lane::kDownload;
      if (writes_host && std::ranges::count(stage.slots, slot) > 0) writers.insert(stage.device);
    }
    const double pages = static_cast<double>(plan.slots[slot].bytes) / getpagesize();
    for (const int32_t device : writers) {
      const DeviceInfo& info = inventory_.devices[device];
      const double share = pages / static_cast<double>(writers.size());
      seconds[device] +=
          info.is_gpu ? family_of_[device]->FaultSeconds(WorkKind::kDownloadFault, share)
                      : family_of_[device]->FaultSeconds(WorkKind::kComputeFault,
                                                         share / std::max(info.cores.threads, 1));
    }
  }
  double longest = 0;
  for (const auto& [device, its_seconds] : seconds) longest = std::max(longest, its_seconds);
  return longest;
}

}  // namespace gpuyard::server
