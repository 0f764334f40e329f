#include "server/jobs/planner.h"

#include <algorithm>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kCacheBytes = int64_t{256} << 20;
// Roughly: a task with its step, and a node's instructions with its line of the report.
constexpr int64_t kTaskBytes = 1024;
constexpr int64_t kNodeBytes = 384;
// Planning this many takes about a millisecond, which other jobs can wait for.
constexpr size_t kMaxInlineNodes = 500;
// Less queued work than this could not repay a new plan.
constexpr double kNegligibleBacklog = 2 * kHandOverSeconds;

template <typename T>
void AppendBytes(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

// The graph fixes the number of feeds and outputs, so the parts cannot run into each other.
std::string KeyOf(const Planner::Question& question) {
  std::string key = question.graph->id;
  for (const auto& [type, value] : question.program.feeds) {
    AppendBytes(key, static_cast<int8_t>(type.has_value() ? std::ssize(type->shape) : -1));
    if (!type.has_value()) continue;
    AppendBytes(key, type->dtype);
    for (const int64_t size : type->shape) AppendBytes(key, size);
    AppendBytes(key, value.has_value());
    if (value.has_value())
      key.append(reinterpret_cast<const char*>(value->bytes().data()), value->bytes().size());
  }
  AppendBytes(key, question.program.fast);
  AppendBytes(key, question.program.unfused);
  const PlanOptions& options = question.options;
  for (const int32_t device : options.feed_devices) AppendBytes(key, device);
  for (const PlanOptions::Delivery delivery : options.deliveries) AppendBytes(key, delivery);
  AppendBytes(key, options.loop.has_value() ? std::ssize(options.loop->carries) : -1);
  if (options.loop.has_value()) {
    for (const PlanOptions::Loop::Carry carry : options.loop->carries) AppendBytes(key, carry);
    AppendBytes(key, options.loop->until);
  }
  AppendBytes(key, options.soft_placement);
  return key += options.default_device;
}

absl::StatusOr<std::shared_ptr<const Plan>> Share(absl::StatusOr<Plan> plan) {
  if (!plan.ok()) return plan.status();
  return std::make_shared<Plan>(*std::move(plan));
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

Planner::Planner(Executor& executor, const Machine& machine, const std::vector<double>& backlog)
    : executor_(executor), machine_(machine), backlog_(backlog), cache_(kCacheBytes) {}

void Planner::Ask(Question question, Answer answer) {
  std::string key = KeyOf(question);
  if (const PlannedJob* cached = cache_.Find(key)) {
    return Adapt({*cached, std::move(question.options), std::move(answer)});
  }
  const auto make = [this, question]() -> MaybePlan {
    ASSIGN_OR_RETURN(Program program, Specialize(question.graph, question.program));
    return Share(
        MakePlan(std::make_shared<Program>(std::move(program)), question.options, machine_, {}));
  };
  Compute(*question.graph, make,
          [this, key = std::move(key), options = std::move(question.options),
           answer = std::move(answer)](const MaybePlan& idle) mutable {
            if (!idle.ok()) return answer(idle.status());
            Adapt({Remember(key, *idle), std::move(options), std::move(answer)});
          });
}

void Planner::Compute(const Graph& graph, absl::AnyInvocable<MaybePlan()> make,
                      absl::AnyInvocable<void(MaybePlan)> use) {
  if (graph.nodes.size() <= kMaxInlineNodes) return use(make());
  executor_.Offload([this, make = std::move(make), use = std::move(use)]() mutable {
    executor_.Post([use = std::move(use), plan = make()]() mutable { use(std::move(plan)); });
  });
}

void Planner::Adapt(Pending pending) {
  const Plan& idle = *pending.idle.plan;
  if (ServesUnder(idle, backlog_)) return pending.answer(Behind(backlog_, std::move(pending.idle)));
  if (idle.program->graph->nodes.size() <= kMaxInlineNodes) {
    return PlaceUnderLoad(std::move(pending), [] {});
  }
  large_.push_back(std::move(pending));
  if (large_.size() == 1) PlaceNextLarge();
}

void Planner::PlaceUnderLoad(Pending pending, Action then) {
  const std::shared_ptr<const Program> program = pending.idle.plan->program;
  auto make = [this, program, options = std::move(pending.options), backlog = backlog_] {
    return Share(MakePlan(program, options, machine_, {backlog}));
  };
  Compute(*program->graph, std::move(make),
          [this, idle = std::move(pending.idle), answer = std::move(pending.answer),
           then = std::move(then)](const MaybePlan& plan) mutable {
            // If avoiding the busy devices would overfill the others, the job waits for them.
            answer(plan.ok() ? PlannedJob{*plan, 0, (*plan)->predicted_seconds}
                             : Behind(backlog_, idle));
            then();
          });
}

void Planner::PlaceNextLarge() {
  PlaceUnderLoad(std::move(large_.front()), [this] {
    large_.pop_front();
    if (!large_.empty()) PlaceNextLarge();
  });
}

PlannedJob Planner::Remember(const std::string& key, const std::shared_ptr<const Plan>& idle) {
  if (const PlannedJob* cached = cache_.Find(key)) return *cached;
  PlannedJob planned{idle, next_stage_key_, idle->predicted_seconds};
  next_stage_key_ += idle->stages.size();
  const Program& program = *idle->program;
  cache_.Insert(key, planned,
                program.graph->Weight() + std::ssize(key) + kTaskBytes * std::ssize(program.tasks) +
                    kNodeBytes * std::ssize(program.fates));
  return planned;
}

}  // namespace gpuyard::server
