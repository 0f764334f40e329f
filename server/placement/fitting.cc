#include "server/placement/fitting.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/placement/buffers.h"
#include "server/placement/explain.h"
#include "server/placement/model_calls.h"
#include "server/placement/placer.h"
#include "server/placement/search/contiguous.h"
#include "server/placement/search/search.h"
#include "server/placement/stages.h"

namespace gpuyard::server {
namespace {

// The search adds up weights, whereas a plan reuses memory. So caps on weight are a guess, which
// each plan that does not fit corrects. Large programs get fewer guesses.
constexpr int kCapGuesses = 6;
constexpr int kCapGuessesIfLarge = 2;
constexpr size_t kLargeProgramTasks = 10'000;
// For caps under which the search found nothing.
constexpr double kCapLoosening = 1.15;
// A model that needs several GPUs takes only this share of each if it can. Its weights stay there,
// and later jobs may need more room beside them than this one.
constexpr std::array kSharesForReplicas = {0.6, 0.8};
// A pipeline may take this much longer for one job. A model with parallel branches keeps those.
constexpr double kPipelineAllowance = 1.6;

class Fitter {
 public:
  Fitter(std::shared_ptr<const Program> program, const Constraints& constraints,
         const PlanOptions& options, const Machine& machine, const Situation& situation)
      : program_(std::move(program)),
        constraints_(constraints),
        options_(options),
        machine_(machine),
        situation_(situation) {}

  absl::StatusOr<Plan> Fit() && {
    for (const Reach reach : {Reach::kFree, Reach::kUsedOutside, Reach::kWithheld}) {
      const auto is_gained = [&](const DeviceModel& device) { return ReachOf(device) == reach; };
      if (reach != Reach::kFree && std::ranges::none_of(machine_.devices, is_gained)) continue;
      for (const Weights weights : {Weights::kStay, Weights::kMayMove}) {
        if (weights == Weights::kMayMove && !HasResidentWeights()) break;
        Placer placer(*program_, constraints_, options_, machine_, situation_, reach, weights);
        if (std::optional<Attempt> fitting = FitWith(placer)) {
          return Finish(WithRoomToSpare(*std::move(fitting), reach, weights));
        }
      }
    }
    const int64_t available = Available(nearest_.memory);
    const int64_t occupied = machine_.capacity[nearest_.memory] - available;
    const std::string where = occupied == 0
                                  ? "in all"
                                  : absl::StrCat("beside the ", BytesText(occupied),
                                                 " that resident tensors and others hold");
    const bool for_model = program_->tasks[nearest_.use.largest_task].kind == Task::Kind::kCall;
    return OutOfMemory(
        *program_, machine_, nearest_.memory, nearest_.use, available,
        absl::StrCat(where, "; ", occupied == 0 ? "" : "free some, ",
                     for_model ? "use smaller inputs, or run it op by op"
                               : "use smaller tensors, or spread them over more devices"));
  }

 private:
  struct Attempt {
    Assignment assignment;
    Plan plan;
    int32_t overfull = kNone;  // A memory.

    bool fits() const { return overfull == kNone; }
  };
  struct Miss {
    int32_t memory = kNone;
    Plan::MemoryUse use;
    int64_t excess = 0;
  };
  enum class Method : uint8_t { kSearch, kContiguous };

  int64_t Available(int32_t memory) const {
    const int64_t bytes = AvailableBytes(machine_, situation_, memory);
    if (memory == kHostMemory || share_ == 1) return bytes;
    return static_cast<int64_t>(share_ * static_cast<double>(bytes));
  }

  bool HasResidentWeights() const {
    return std::ranges::any_of(program_->tasks, [&](const Task& task) {
      return task.feed != kNone && options_.feed_devices[task.feed] != kNone &&
             program_->graph->nodes[task.node].from_model;
    });
  }

  Attempt WithRoomToSpare(Attempt tight, Reach reach, Weights weights) {
    const Round* round = program_->round.get();
    if (!tight.assignment.shortage.has_value() || round == nullptr ||
        (round->kept_feeds.empty() && round->prepared.empty())) {
      return tight;
    }
    for (const double share : kSharesForReplicas) {
      share_ = share;
      Placer placer(*program_, constraints_, options_, machine_, situation_, reach, weights);
      if (std::optional<Attempt> roomy = FitWith(placer)) {
        roomy->assignment.shortage = tight.assignment.shortage;
        return AsPipeline(*std::move(roomy), reach, weights);
      }
    }
    share_ = 1;
    return AsPipeline(std::move(tight), reach, weights);
  }

  // The weights stay where this job puts them. The search would scatter each layer over the GPUs to
  // save one job a little time, whereas runs of whole layers let later jobs overlap.
  Attempt AsPipeline(Attempt searched, Reach reach, Weights weights) {
    std::vector<int32_t> gpus;
    for (int32_t gpu = 0; gpu < machine_.first_cpu(); ++gpu) {
      if (searched.plan.memory[machine_.MemoryOf(gpu)].bytes > 0) gpus.push_back(gpu);
    }
    if (gpus.size() < 2) return searched;
    Placer placer(*program_, constraints_, options_, machine_, situation_, reach, weights);
    for (const search::Balance balance : {search::Balance::kTime, search::Balance::kWeight}) {
      const std::optional<search::Schedule> runs =
          search::Pipeline(placer.problem(), gpus, balance);
      if (!runs.has_value()) continue;
      Attempt attempt = Try(placer.Assign(*runs, searched.assignment.copy_order));
      if (attempt.fits() &&
          attempt.plan.predicted_seconds <= kPipelineAllowance * searched.plan.predicted_seconds) {
        attempt.assignment.shortage = searched.assignment.shortage;
        return attempt;
      }
    }
    return searched;
  }

  std::optional<Attempt> FitWith(Placer& placer) {
    const search::Problem& problem = placer.problem();
    // With no caps there is always a schedule.
    const search::Schedule fastest = *search::Search(problem, {situation_.refine_seconds});
    Attempt first = Try(placer.Assign(fastest, CopyOrder::kAhead));
    if (first.fits()) return first;

    Attempt reordered = Reorder(placer, fastest);
    const double to_beat = reordered.plan.predicted_seconds * (1 - problem.negligible_share);
    if (reordered.fits() && (IsLarge() || first.plan.predicted_seconds >= to_beat))
      return reordered;
    std::optional<Attempt> spread = PlaceUnderCaps(placer, fastest, first);
    if (reordered.fits() && (!spread.has_value() || spread->plan.predicted_seconds >= to_beat))
      return reordered;
    if (!spread.has_value()) spread = PlaceUnderCaps(placer, fastest, reordered);
    if (spread.has_value()) {
      spread->assignment.shortage = {first.overfull, first.plan.memory[first.overfull].bytes};
    }
    return spread;
  }

  // Keeps the devices. Returns the fastest order that fits, or else the lean one with copies in
  // turn.
  Attempt Reorder(Placer& placer, const search::Schedule& fastest) {
    const search::Schedule lean{fastest.devices, search::LeanOrder(placer.problem())};
    search::Schedule as_written = lean;
    std::iota(as_written.order.begin(), as_written.order.end(), 0);
    std::array choices = {placer.Assign(lean, CopyOrder::kAhead),
                          placer.Assign(lean, CopyOrder::kInTurn),
                          placer.Assign(fastest, CopyOrder::kInTurn),
                          placer.Assign(std::move(as_written), CopyOrder::kInTurn)};
    constexpr int kLeanest = 1;
    std::array turns = {0, 1, 2, 3};
    std::ranges::stable_sort(turns, {}, [&](int choice) { return choices[choice].finish_seconds; });
    Attempt leanest;
    for (const int choice : turns) {
      Attempt attempt = Try(std::move(choices[choice]));
      if (attempt.fits()) return attempt;
      if (choice == kLeanest) leanest = std::move(attempt);
    }
    return leanest;
  }

  bool IsLarge() const { return program_->tasks.size() >= kLargeProgramTasks; }

  // Places the tasks again under caps, since the devices of `schedule` gave the attempt that
  // `failed`.
  std::optional<Attempt> PlaceUnderCaps(Placer& placer, const search::Schedule& schedule,
                                        const Attempt& failed) {
    const CopyOrder copy_order = failed.assignment.copy_order;
    search::Problem& problem = placer.problem();
    if (problem.free_tasks == 0 || failed.overfull == kHostMemory) return std::nullopt;
    const int guesses = IsLarge() ? kCapGuessesIfLarge : kCapGuesses;
    for (const Method method : {Method::kSearch, Method::kContiguous}) {
      std::ranges::fill(problem.caps, search::kNever);
      bool tightened = TightenCaps(problem, schedule, failed.plan);
      for (int guess = 0; guess < guesses && tightened; ++guess) {
        std::optional<search::Schedule> capped =
            method == Method::kSearch
                ? search::Search(problem, {situation_.refine_seconds / guesses})
                : search::ContiguousSplit(problem);
        if (!capped.has_value()) {
          for (double& cap : problem.caps) cap *= kCapLoosening;
          continue;
        }
        if (copy_order == CopyOrder::kInTurn)
          capped = {capped->devices, search::LeanOrder(problem)};
        Attempt attempt = Try(placer.Assign(*capped, copy_order));
        if (attempt.fits()) return attempt;
        tightened = TightenCaps(problem, *capped, attempt.plan);
      }
    }
    return std::nullopt;
  }

  // Takes each overfull GPU's peak to grow with its weight, and the GPUs that have no cap yet to be
  // like the worst of those. Returns false if no GPU can be relieved.
  bool TightenCaps(search::Problem& problem, const search::Schedule& schedule,
                   const Plan& plan) const {
    const std::vector<double> loads = search::Loads(problem, schedule.devices);
    const std::vector<double> pinned = search::Loads(problem, problem.only_device);
    const auto cap = [&](int32_t gpu, double weight_per_byte) {
      problem.caps[gpu] = std::max(
          pinned[gpu], weight_per_byte * static_cast<double>(Available(machine_.MemoryOf(gpu))));
    };
    double least = search::kNever;
    for (int32_t gpu = 0; gpu < machine_.first_cpu(); ++gpu) {
      const int64_t peak = plan.memory[machine_.MemoryOf(gpu)].bytes;
      if (peak <= Available(machine_.MemoryOf(gpu)) || loads[gpu] == pinned[gpu]) continue;
      const double weight_per_byte = loads[gpu] / static_cast<double>(peak);
      cap(gpu, weight_per_byte);
      least = std::min(least, weight_per_byte);
    }
    if (least == search::kNever) return false;
    for (int32_t gpu = 0; gpu < machine_.first_cpu(); ++gpu) {
      if (problem.caps[gpu] == search::kNever) cap(gpu, least);
    }
    return true;
  }

  // Makes the stages and buffers, which alone tell the true peak.
  Attempt Try(Assignment assignment) {
    Attempt attempt{std::move(assignment)};
    Plan& plan = attempt.plan = {.program = program_,
                                 .predicted_seconds = attempt.assignment.finish_seconds,
                                 .has_choices = attempt.assignment.had_choices};
    AssignBuffers(FormStages(*program_, attempt.assignment, options_, machine_, plan.report.copies),
                  options_, machine_, plan);
    if (!options_.calls.empty()) ReserveReplicas(options_, machine_, situation_, plan);
    // A GPU is blamed before the host: a tensor too large for it is often too large for both.
    int64_t worst = 0;
    for (int32_t memory = 0; memory < std::ssize(plan.memory); ++memory) {
      const int64_t excess = plan.memory[memory].bytes - Available(memory);
      if (excess <= 0 || (attempt.overfull > kHostMemory && excess <= worst)) continue;
      attempt.overfull = memory;
      worst = excess;
    }
    if (!attempt.fits() && (nearest_.memory == kNone || worst < nearest_.excess)) {
      nearest_ = {attempt.overfull, plan.memory[attempt.overfull], worst};
    }
    return attempt;
  }

  Plan Finish(Attempt attempt) const {
    Plan& plan = attempt.plan;
    plan.output_devices.reserve(program_->outputs.size());
    for (const int32_t output : program_->outputs) {
      plan.output_devices.push_back(attempt.assignment.decisions[output].device);
    }
    Explain(*program_, constraints_, attempt.assignment, options_, machine_, situation_,
            plan.report);
    if (!options_.calls.empty()) {
      ExplainCalls(*program_, constraints_, attempt.assignment.no_gpu_cause, plan.report);
    }
    return std::move(plan);
  }

  std::shared_ptr<const Program> program_;
  const Constraints& constraints_;
  const PlanOptions& options_;
  const Machine& machine_;
  const Situation& situation_;
  double share_ = 1;  // Of what is available on each GPU.
  Miss nearest_;      // The attempt that came closest to fitting.
};

}  // namespace

absl::StatusOr<Plan> FitProgram(std::shared_ptr<const Program> program,
                                const Constraints& constraints, const PlanOptions& options,
                                const Machine& machine, const Situation& situation) {
  return Fitter(std::move(program), constraints, options, machine, situation).Fit();
}

absl::Status OutOfMemory(const Program& program, const Machine& machine, int32_t memory,
                         const Plan::MemoryUse& use, int64_t available, std::string_view cause) {
  const Task& largest = program.tasks[use.largest_task];
  const std::string& device =
      machine.devices[memory == kHostMemory ? machine.first_cpu() : Machine::GpuOf(memory)].name;
  const std::string what =
      largest.kind == Task::Kind::kCall
          ? "running it whole needs at least "
          : absl::StrCat("its result ", TypeText(largest.type), " takes ", BytesText(largest.bytes),
                         " and the whole job needs ");
  return program.graph->Blame(
      largest.node,
      MakeError(absl::StatusCode::kResourceExhausted, "OUT_OF_MEMORY",
                absl::StrCat("out of memory on ", device, ": ", what, BytesText(use.bytes), " (",
                             use.bytes, " bytes), but there is ", BytesText(available), " (",
                             available, " bytes) ", cause),
                {{"device", device},
                 {"needed_bytes", absl::StrCat(use.bytes)},
                 {"available_bytes", absl::StrCat(available)}}));
}

}  // namespace gpuyard::server
