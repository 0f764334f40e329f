#include "server/jobs/planner.h"

#include <algorithm>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kCacheBytes = int64_t{256} << 20;
// Roughly, with its step and its line of the report.
constexpr int64_t kTaskBytes = 1024;
// Planning this many takes about a millisecond, which other jobs can wait for.
constexpr size_t kMaxInlineNodes = 500;
// Less queued work than this could not repay a new plan.
constexpr double kNegligibleBacklog = 2 * kHandOverSeconds;

void EstimateCard(const DeviceInfo& info, DeviceModel& model) {
  const ProbedGpu& card = *info.card;
  const double share = static_cast<double>(info.memory_bytes) /
                       static_cast<double>(std::max<int64_t>(card.memory_bytes, 1));
  const double multiprocessors = std::max(1.0, share * card.multiprocessors);
  // Data-centre chips have a minor version of 0, and far more float64 units.
  const bool fast_float64 = card.compute_minor == 0 && card.compute_major <= 10;
  model.float32_flops = multiprocessors * 300e9;
  model.float64_flops = model.float32_flops / (fast_float64 ? 2 : 32);
  model.memory_bandwidth = multiprocessors * 12e9;
}

void EstimateCores(const DeviceInfo& info, std::string_view instructions, DeviceModel& model) {
  double core_flops = 25e9;
  if (instructions == "AVX2") core_flops = 70e9;
  if (instructions == "AVX-512") core_flops = 130e9;
  model.float32_flops = info.cores.threads * core_flops;
  model.float64_flops = model.float32_flops / 2;
  model.memory_bandwidth = std::min(info.cores.threads * 16e9, 100e9);
}

template <typename T>
void AppendBytes(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

// The graph fixes the number of feeds and outputs, so the parts cannot run into each other.
std::string KeyOf(const Planner::Question& question) {
  std::string key = question.graph->id;
  for (const std::optional<TensorType>& type : question.feeds) {
    AppendBytes(key, static_cast<int8_t>(type.has_value() ? std::ssize(type->shape) : -1));
    if (!type.has_value()) continue;
    AppendBytes(key, type->dtype);
    for (const int64_t size : type->shape) AppendBytes(key, size);
  }
  const PlanOptions& options = question.options;
  for (const int32_t device : options.feed_devices) AppendBytes(key, device);
  for (const PlanOptions::Delivery delivery : options.deliveries) AppendBytes(key, delivery);
  AppendBytes(key, options.soft_placement);
  return key += options.default_device;
}

bool ServesUnder(const Plan& idle, const std::vector<double>& backlog) {
  return !idle.has_choices || std::ranges::max(backlog) < kNegligibleBacklog;
}

PlannedJob Behind(const std::vector<double>& backlog, PlannedJob idle) {
  double longest = 0;
  for (const Stage& stage : idle.plan->stages) longest = std::max(longest, backlog[stage.device]);
  idle.predicted_seconds += longest;
  return idle;
}

}  // namespace

Machine ModelMachine(const Inventory& inventory) {
  Machine machine{.capacity = {inventory.devices.back().usable_bytes},
                  .no_gpu_cause = inventory.no_gpu_cause};
  for (const DeviceInfo& info : inventory.devices) {
    DeviceModel& model = machine.devices.emplace_back(info.name, info.uuid, info.is_gpu, info.index,
                                                      info.emulated, info.fault);
    if (info.card.has_value()) {
      EstimateCard(info, model);
    } else {
      EstimateCores(info, inventory.vector_instructions, model);
    }
    if (info.is_gpu) machine.capacity.push_back(info.usable_bytes);
  }
  return machine;
}

Planner::Planner(Executor& executor, Machine machine)
    : executor_(executor), machine_(std::move(machine)), cache_(kCacheBytes) {}

void Planner::Ask(Question question, const std::vector<double>& backlog, Answer answer) {
  std::string key = KeyOf(question);
  Plans known;
  if (const PlannedJob* cached = cache_.Find(key)) {
    if (ServesUnder(*cached->plan, backlog)) return answer(Behind(backlog, *cached));
    known.idle = cached->plan;
  }
  auto finish = [this, key = std::move(key), backlog,
                 answer = std::move(answer)](const absl::StatusOr<Plans>& plans) mutable {
    if (!plans.ok()) return answer(plans.status());
    PlannedJob idle = Remember(key, plans->idle);
    if (plans->under_load == nullptr) return answer(Behind(backlog, std::move(idle)));
    answer(PlannedJob{plans->under_load, 0, plans->under_load->predicted_seconds});
  };
  if (question.graph->nodes.size() <= kMaxInlineNodes) {
    return finish(Complete(known, question, backlog));
  }
  executor_.Offload(
      [this, known, question = std::move(question), backlog, finish = std::move(finish)]() mutable {
        executor_.Post([finish = std::move(finish),
                        plans = Complete(known, question, backlog)]() mutable { finish(plans); });
      });
}

absl::StatusOr<Planner::Plans> Planner::Complete(Plans plans, const Question& question,
                                                 const std::vector<double>& backlog) const {
  if (plans.idle == nullptr) {
    ASSIGN_OR_RETURN(Program program, Specialize(question.graph, question.feeds));
    ASSIGN_OR_RETURN(Plan idle, MakePlan(std::make_shared<Program>(std::move(program)),
                                         question.options, machine_, {}));
    plans.idle = std::make_shared<Plan>(std::move(idle));
  }
  if (!ServesUnder(*plans.idle, backlog)) {
    // If avoiding the busy devices would overfill the others, the job waits for them instead.
    absl::StatusOr<Plan> plan = MakePlan(plans.idle->program, question.options, machine_, backlog);
    if (plan.ok()) plans.under_load = std::make_shared<Plan>(*std::move(plan));
  }
  return plans;
}

PlannedJob Planner::Remember(const std::string& key, const std::shared_ptr<const Plan>& idle) {
  if (const PlannedJob* cached = cache_.Find(key)) return *cached;
  PlannedJob planned{idle, next_stage_key_, idle->predicted_seconds};
  next_stage_key_ += idle->stages.size();
  const Program& program = *idle->program;
  cache_.Insert(key, planned, program.graph->Weight() + kTaskBytes * std::ssize(program.tasks));
  return planned;
}

}  // namespace gpuyard::server
