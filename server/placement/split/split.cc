#include "server/placement/split/split.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/placement/candidates.h"
#include "server/placement/fitting.h"
#include "server/placement/split/describe.h"
#include "server/placement/split/rewrite.h"

namespace gpuyard::server {
namespace {

// Each step up in the number of devices must bring the time down to this share, and save this much,
// since it also takes them from other jobs.
constexpr double kWorthwhileRatio = 0.85;
constexpr double kWorthwhileSeconds = 1e-3;
// A device counts as idle if its backlog is at most this share of what a split could save.
constexpr double kIdleShare = 0.25;
// These bound the time spent on planning splits: roughly what one task takes, and the most tasks.
constexpr double kPlanningSecondsPerTask = 10e-6;
constexpr size_t kMaxTasksForSpeed = 40'000;
constexpr size_t kMaxTasksToFit = 200'000;
constexpr size_t kMaxQuickTasks = 256;
constexpr int32_t kMaxRounds = 16;

bool IsClearlyFaster(double seconds, double than) {
  return seconds <= kWorthwhileRatio * than && than - seconds >= kWorthwhileSeconds;
}

std::string BytesInError(const absl::Status& error, std::string_view field) {
  int64_t bytes = 0;
  return absl::SimpleAtoi(ErrorField(error, field), &bytes) ? BytesText(bytes) : "less";
}

class SplitPlanner {
 public:
  SplitPlanner(const Program& program, const Constraints& constraints, const PlanOptions& options,
               const Machine& machine, Situation situation)
      : program_(program),
        constraints_(constraints),
        machine_(machine),
        situation_(std::move(situation)),
        rules_(*program.graph, constraints, options, machine) {
    situation_.backlog.resize(machine.devices.size());
    // Several splits may be tried, and they leave little to search.
    situation_.refine_seconds /= 8;
  }

  std::optional<Plan> ForSpeed(double unsplit_seconds) const {
    if (2 * program_.tasks.size() > kMaxTasksForSpeed) return std::nullopt;
    std::optional<Attempt> best;
    for (const std::vector<int32_t>& devices : DeviceSets(unsplit_seconds)) {
      const std::vector<Chain> chains = FindChains(program_, rules_, {devices});
      if (chains.empty()) continue;
      std::optional<Attempt> attempt =
          Try(chains, SplitChains(program_, chains, rules_, /*to_fit=*/false));
      const double to_beat = best.has_value() ? best->plan.predicted_seconds : unsplit_seconds;
      if (attempt.has_value() && IsClearlyFaster(attempt->plan.predicted_seconds, to_beat))
        best = std::move(attempt);
    }
    if (!best.has_value()) return std::nullopt;
    const std::string cause =
        absl::StrCat("the job finishes at ", SecondsText(best->plan.predicted_seconds), " against ",
                     SecondsText(unsplit_seconds), " unsplit");
    return Describe(*std::move(best), cause);
  }

  // A job that the free GPUs cannot hold had better wait for the others than be refused.
  std::optional<Plan> ToFit(const absl::Status& refusal) const {
    const std::string cause =
        absl::StrCat("unsplit, the job needs ", BytesInError(refusal, "needed_bytes"),
                     " where there is ", BytesInError(refusal, "available_bytes"));
    Spread spread;
    spread.room.reserve(machine_.capacity.size());
    for (int32_t memory = 0; memory < std::ssize(machine_.capacity); ++memory)
      spread.room.push_back(AvailableBytes(machine_, situation_, memory));
    for (const Reach reach : {Reach::kFree, Reach::kUsedOutside, Reach::kWithheld}) {
      const std::vector<int32_t> before =
          std::exchange(spread.devices, RoomyGpus(reach, spread.room));
      if (spread.devices == before) continue;
      if (std::optional<Plan> plan = FitOver(spread, cause)) return plan;
    }
    return std::nullopt;
  }

 private:
  struct Attempt {
    std::vector<Chain> chains;
    std::shared_ptr<const Program> split;
    Plan plan;
  };

  // Without those that are nearly full, which would force tiny parts on all.
  std::vector<int32_t> RoomyGpus(Reach reach, const std::vector<int64_t>& room) const {
    std::vector<int32_t> gpus;
    int64_t most = 0;
    for (int32_t gpu = 0; gpu < machine_.first_cpu(); ++gpu) {
      const DeviceModel& device = machine_.devices[gpu];
      if (!device.fault.empty() || ReachOf(device) > reach) continue;
      gpus.push_back(gpu);
      most = std::max(most, room[machine_.MemoryOf(gpu)]);
    }
    std::erase_if(gpus, [&](int32_t gpu) { return room[machine_.MemoryOf(gpu)] <= most / 8; });
    return gpus;
  }

  // With ever smaller parts, since larger ones run faster.
  std::optional<Plan> FitOver(Spread spread, std::string_view cause) const {
    for (; spread.rounds <= kMaxRounds; spread.rounds *= 2) {
      if (program_.tasks.size() * spread.devices.size() * spread.rounds > kMaxTasksToFit) break;
      const std::vector<Chain> chains = FindChains(program_, rules_, spread);
      if (chains.empty()) break;
      const Program parts = SplitChains(program_, chains, rules_, /*to_fit=*/true);
      if (std::optional<Attempt> attempt = Try(chains, parts))
        return Describe(*std::move(attempt), cause);
      const std::vector<Chain> tiles = FindTiles(parts, machine_, spread.room);
      if (tiles.empty() || TileCount(tiles) > kMaxTasksToFit) continue;
      if (std::optional<Attempt> attempt =
              Try(chains, SplitChains(parts, tiles, rules_, /*to_fit=*/true)))
        return Describe(*std::move(attempt), absl::StrCat(cause, ", so parts run tile by tile"));
    }
    return std::nullopt;
  }

  static size_t TileCount(const std::vector<Chain>& tiles) {
    size_t count = 0;
    for (const Chain& chain : tiles) count += chain.shares.size();
    return count;
  }

  std::optional<Attempt> Try(const std::vector<Chain>& chains, Program program) const {
    auto split = std::make_shared<const Program>(std::move(program));
    absl::StatusOr<Plan> plan =
        FitProgram(split, constraints_, rules_.options(), machine_, situation_);
    if (!plan.ok()) return std::nullopt;
    return Attempt{chains, std::move(split), *std::move(plan)};
  }

  Plan Describe(Attempt attempt, std::string_view cause) const {
    DescribeSplit(program_, attempt.chains, *attempt.split, cause, attempt.plan.report);
    attempt.plan.has_choices = true;
    return std::move(attempt.plan);
  }

  // The seconds of a device's work in this job.
  struct Work {
    double splittable = 0;  // Were it to run alone all the large products that it may share in.
    double pinned = 0;
  };

  std::vector<Work> MeasureWork() const {
    std::vector<Work> work(machine_.devices.size());
    for (const Task& task : program_.tasks) {
      if (task.kind != Task::Kind::kKernel) continue;
      if (const int32_t device = rules_.KnownDevice(task); device != kNone)
        work[device].pinned += TaskSeconds(task, machine_.devices[device]);
      if (!IsLargeProduct(task)) continue;
      for (const int32_t device : rules_.DevicesFor(task))
        work[device].splittable += TaskSeconds(task, machine_.devices[device]);
    }
    return work;
  }

  // The idle devices of one kind, the most useful first; none if even a perfect split over them
  // would not pay.
  std::vector<int32_t> IdleDevices(bool gpus, const std::vector<Work>& work,
                                   double unsplit_seconds) const {
    std::vector<int32_t> devices;
    double alone = unsplit_seconds;
    for (int32_t i = 0; i < std::ssize(machine_.devices); ++i) {
      const DeviceModel& device = machine_.devices[i];
      if (device.is_gpu != gpus || work[i].splittable == 0 || ReachOf(device) != Reach::kFree)
        continue;
      devices.push_back(i);
      alone = std::min(alone, work[i].splittable);
    }
    if (devices.size() < 2) return {};
    const double gain = alone * (1 - 1 / static_cast<double>(devices.size()));
    std::erase_if(devices, [&](int32_t i) { return situation_.backlog[i] > kIdleShare * gain; });
    double speed = 0;
    for (const int32_t device : devices) speed += 1 / work[device].splittable;
    const size_t tasks = program_.tasks.size() * devices.size();
    if (devices.size() < 2 || !IsClearlyFaster(1 / speed, unsplit_seconds) ||
        tasks > kMaxTasksForSpeed || kPlanningSecondsPerTask * static_cast<double>(tasks) > gain) {
      return {};
    }
    std::ranges::stable_sort(devices, {}, [&](int32_t i) {
      return situation_.backlog[i] + work[i].pinned +
             work[i].splittable / static_cast<double>(devices.size());
    });
    return devices;
  }

  // From few devices to many: a quarter, a half, those free of pinned work, and all.
  std::vector<std::vector<int32_t>> DeviceSets(double unsplit_seconds) const {
    const std::vector<Work> work = MeasureWork();
    const auto by_size = [](const std::vector<int32_t>& a, const std::vector<int32_t>& b) {
      return a.size() < b.size();
    };
    std::vector<std::vector<int32_t>> sets(4);
    for (const bool gpus : {true, false}) {
      const std::vector<int32_t> idle = IdleDevices(gpus, work, unsplit_seconds);
      for (size_t i = 0; i < idle.size(); ++i) {
        const int32_t device = idle[i];
        const double part = work[device].splittable / static_cast<double>(idle.size());
        if (i < idle.size() / 4) sets[0].push_back(device);
        if (i < idle.size() / 2) sets[1].push_back(device);
        if (work[device].pinned <= kIdleShare * part) sets[2].push_back(device);
        sets[3].push_back(device);
      }
    }
    for (std::vector<int32_t>& set : sets) std::ranges::sort(set);
    std::ranges::stable_sort(sets, by_size);
    sets.erase(std::ranges::unique(sets).begin(), sets.end());
    std::erase_if(sets, [](const std::vector<int32_t>& set) { return set.size() < 2; });
    return sets;
  }

  const Program& program_;
  const Constraints& constraints_;
  const Machine& machine_;
  Situation situation_;
  SplitRules rules_;
};

}  // namespace

absl::StatusOr<Plan> FitOrSplit(const std::shared_ptr<const Program>& program,
                                const Constraints& constraints, const PlanOptions& options,
                                const Machine& machine, const Situation& situation) {
  absl::StatusOr<Plan> unsplit = FitProgram(program, constraints, options, machine, situation);
  if (unsplit.ok() ? std::ranges::none_of(program->tasks, IsLargeProduct)
                   : !absl::IsResourceExhausted(unsplit.status())) {
    return unsplit;
  }
  if (situation.quick &&
      (!unsplit.ok() || program->tasks.size() * machine.devices.size() > kMaxQuickTasks)) {
    return absl::DeadlineExceededError("splitting would take long");
  }
  const SplitPlanner planner(*program, constraints, options, machine, situation);
  std::optional<Plan> split =
      unsplit.ok() ? planner.ForSpeed(unsplit->predicted_seconds) : planner.ToFit(unsplit.status());
  if (split.has_value()) return *std::move(split);
  return unsplit;
}

}  // namespace gpuyard::server
