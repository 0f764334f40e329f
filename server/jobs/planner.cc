#include "server/jobs/planner.h"

#include <algorithm>

#include "common/status_macros.h"
#include "server/base/digest.h"
#include "server/protocol/wire.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kCacheBytes = int64_t{256} << 20;
// Roughly: a task or its step, and a node's instructions with its line of the report.
constexpr int64_t kTaskBytes = 512;
constexpr int64_t kNodeBytes = 384;
// For one graph's plans under load.
constexpr size_t kMaxPlansUnderLoad = 64;
constexpr int64_t kBytesUnderLoad = kCacheBytes / 4;
// Planning this many takes about a millisecond, which other jobs can wait for.
constexpr size_t kMaxInlineNodes = 500;
constexpr size_t kMaxInlineEdges = 4 * kMaxInlineNodes;
// The executor has other work for its threads, such as greeting new clients.
constexpr int32_t kMaxOffloaded = 3;
// For one large graph's plan, before the next in line goes on without it.
constexpr std::chrono::seconds kPlanPatience{1};

// Refining gets this share of the time that a graph's jobs have taken, in ever longer rounds.
constexpr double kRefiningShare = 0.05;
constexpr double kFirstRefiningSeconds = 2e-3;
constexpr double kLastRefiningSeconds = 1;
constexpr double kRefiningGrowth = 8;

template <typename T>
void AppendBytes(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void AppendModels(std::string& key, const RoundOptions& round, const PlanOptions& options) {
  const auto append = [&](const auto&... values) { (AppendBytes(key, values), ...); };
  append(round.frugal, round.known.size(), options.group_devices.size());
  for (const Port port : round.known) append(port);
  append(round.prepared.size());
  for (const auto [owner, key] : round.prepared) append(owner, key);
  for (const auto& [group, device] : options.group_devices) append(group, device);
  for (const RoundOptions::Call& call : round.calls) {
    append(call.open, call.slow, call.output_bytes.size());
    for (const auto& [output, bytes] : call.output_bytes) append(output, bytes);
  }
  for (const PlanOptions::Call& call : options.calls) {
    append(call.seconds, call.load_seconds, call.wanted_bytes, call.ran_out);
    for (const auto& it : call.devices)
      append(it.can_run, it.has_replica, it.least_bytes, it.in_place);
  }
}

// The graph fixes the number of feeds and outputs, so the parts cannot run into each other.
std::string KeyOf(const Planner::Question& question) {
  std::string key = question.graph->id;
  const std::optional<RoundOptions>& round = question.program.round;
  if (round.has_value()) AppendModels(key, *round, question.options);
  for (const auto& [type, value, streamed, kept] : question.program.feeds) {
    if (round.has_value()) AppendBytes(key, std::array{streamed, kept});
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
  AppendBytes(key, options.expendable_feeds.size());
  for (const int32_t feed : options.expendable_feeds) AppendBytes(key, feed);
  AppendBytes(key, options.arriving_feeds.size());
  for (const int32_t feed : options.arriving_feeds) AppendBytes(key, feed);
  AppendBytes(key, options.partial_outputs);
  for (const PlanOptions::Delivery delivery : options.deliveries) AppendBytes(key, delivery);
  AppendBytes(key, options.loop.has_value() ? std::ssize(options.loop->carries) : -1);
  if (options.loop.has_value()) {
    for (const PlanOptions::Loop::Carry carry : options.loop->carries) AppendBytes(key, carry);
    AppendBytes(key, options.loop->until);
  }
  AppendBytes(key, options.soft_placement);
  AppendBytes(key, static_cast<int16_t>(question.barred_gpus.size()));
  for (const int32_t gpu : question.barred_gpus) AppendBytes(key, gpu);
  return key += options.default_device;
}

bool IsLarge(const Graph& graph) {
  if (graph.nodes.size() > kMaxInlineNodes) return true;
  size_t edges = graph.outputs.size();
  for (const Node& node : graph.nodes) edges += node.inputs.size();
  return edges > kMaxInlineEdges;
}

int64_t PlanWeight(const Program& program) {
  return kTaskBytes * std::ssize(program.tasks) + kNodeBytes * std::ssize(program.fates);
}

// A graph's later plans mostly repeat each other's stages, which workers then compile only once.
// The top bit keeps these keys apart from those that are counted out.
uint64_t KeyOfContent(const std::shared_ptr<const Plan>& plan, const Stage& stage) {
  const std::string digest = Digest(EncodeRequest(RunStage{.steps = {plan, &stage.steps}}));
  return std::stoull(digest.substr(0, 16), nullptr, 16) | uint64_t{1} << 63;
}

// Its predicted time leaves out the backlog, which was only a picture. It has no stage keys.
absl::StatusOr<PlannedJob> PlanFor(const std::shared_ptr<const Program>& program,
                                   const PlanOptions& options, const Machine& machine,
                                   const Situation& situation) {
  ASSIGN_OR_RETURN(Plan plan, MakePlan(program, options, machine, situation));
  double seconds = plan.predicted_seconds;
  if (!situation.backlog.empty()) {
    double longest_wait = 0;
    std::vector<double> lanes(machine.devices.size() * kLaneCount);
    for (const Stage& stage : plan.stages) {
      longest_wait = std::max(longest_wait, situation.backlog[stage.device]);
      lanes[stage.device * kLaneCount + static_cast<int>(stage.lane)] += stage.seconds;
    }
    seconds = std::max(seconds - longest_wait, std::ranges::max(lanes));
  }
  return PlannedJob{.plan = std::make_shared<Plan>(std::move(plan)), .predicted_seconds = seconds};
}

// Whether it takes long enough to meet other jobs, and its devices wait for each other many times.
bool HandsOverOften(const PlannedJob& planned) {
  constexpr double kNoticeableRunSeconds = 10e-3;
  constexpr int kManyHandOvers = 8;
  const std::vector<Stage>& stages = planned.plan->stages;
  const auto hands_over = [&](const Stage& stage) {
    return std::ranges::any_of(stage.dependents,
                               [&](int32_t it) { return stages[it].device != stage.device; });
  };
  return planned.predicted_seconds >= kNoticeableRunSeconds &&
         std::ranges::count_if(stages, hands_over) >= kManyHandOvers;
}

absl::StatusOr<PlannedJob> KeyedByContent(absl::StatusOr<PlannedJob> planned) {
  if (!planned.ok()) return planned;
  auto keys = std::make_shared<std::vector<uint64_t>>();
  for (const Stage& stage : planned->plan->stages)
    keys->push_back(stage.call == kNone ? KeyOfContent(planned->plan, stage) : 0);
  planned->stage_keys = std::move(keys);
  return planned;
}

}  // namespace

Planner::Planner(Executor& executor, CurrentMachine machine, const Workload& workload)
    : executor_(executor), machine_(std::move(machine)), workload_(workload), cache_(kCacheBytes) {}

void Planner::Ask(Question question, Answer answer) {
  std::string key = KeyOf(question);
  std::shared_ptr<const Machine> machine = machine_(question.barred_gpus);
  const std::shared_ptr<Entry>* cached = cache_.Find(key);
  Pending pending{cached == nullptr ? nullptr : *cached, question.repeat,
                  std::move(question.occupied), std::move(answer)};
  if (cached != nullptr && pending.entry->machine == machine) return Adapt(std::move(pending));

  // Until it is remembered, only `make` and then `use` touch the new entry.
  const auto entry = std::make_shared<Entry>(
      std::move(key), std::move(machine), cached == nullptr ? nullptr : pending.entry->program,
      std::move(question.options), std::move(question.barred_gpus));
  pending.entry = entry;
  auto make = [entry, graph = question.graph,
               options = std::move(question.program)](bool quick) -> MaybePlanned {
    entry->large = !quick;
    const auto plan = [&] {
      return PlanFor(entry->program, entry->options, *entry->machine, {.quick = quick});
    };
    if (entry->program != nullptr) return KeyedByContent(plan());
    ASSIGN_OR_RETURN(Program program, Specialize(graph, options));
    entry->program = std::make_shared<Program>(std::move(program));
    return plan();
  };
  Compute(IsLarge(*question.graph), std::move(make),
          [this, pending = std::move(pending)](MaybePlanned idle) mutable {
            if (!idle.ok()) return pending.answer(idle.status());
            if (idle->stage_keys == nullptr) {
              // Counting is quicker than hashing, and most graphs that come once never come again.
              auto keys = std::make_shared<std::vector<uint64_t>>(idle->plan->stages.size());
              for (uint64_t& stage_key : *keys) stage_key = next_stage_key_++;
              idle->stage_keys = std::move(keys);
            }
            pending.entry->idle = *std::move(idle);
            const std::shared_ptr<Entry>* rival = cache_.Find(pending.entry->key);
            if (rival != nullptr && (*rival)->machine == pending.entry->machine) {
              pending.entry = *rival;
            } else {
              Remember(pending.entry);
            }
            Adapt(std::move(pending));
          });
}

void Planner::Compute(bool large, absl::AnyInvocable<MaybePlanned(bool quick)> make,
                      absl::AnyInvocable<void(MaybePlanned)> use) {
  if (!large) {
    MaybePlanned plan = make(/*quick=*/true);
    if (!absl::IsDeadlineExceeded(plan.status())) return use(std::move(plan));
  }
  to_offload_.emplace_back([this, make = std::move(make), use = std::move(use)]() mutable {
    executor_.Post([this, use = std::move(use), plan = make(/*quick=*/false)]() mutable {
      --offloaded_;
      OffloadNext();
      use(std::move(plan));
    });
  });
  OffloadNext();
}

void Planner::OffloadNext() {
  if (to_offload_.empty() || offloaded_ == kMaxOffloaded) return;
  ++offloaded_;
  executor_.Offload(std::move(to_offload_.front()));
  to_offload_.pop_front();
}

void Planner::Remember(const std::shared_ptr<Entry>& entry) {
  const Program& program = *entry->program;
  cache_.Erase(entry->key);
  cache_.Insert(entry->key, entry,
                program.graph->Weight() + 2 * std::ssize(entry->key) +
                    kTaskBytes * std::ssize(program.tasks) +
                    PlanWeight(program) * (1 + std::ssize(entry->under_load)));
}

void Planner::Adapt(Pending pending) {
  RefineIfWorthIt(pending.entry, pending.repeat);
  const Entry& entry = *pending.entry;
  if (!entry.idle.plan->has_choices && pending.occupied.empty()) return Reply(pending, entry.idle);
  if (!entry.large) return PlaceUnderLoad(std::move(pending), [] {});
  large_.push_back(std::move(pending));
  if (large_.size() == 1) PlaceNextLarge();
}

void Planner::PlaceUnderLoad(Pending pending, Action then) {
  const std::shared_ptr<Entry> entry = pending.entry;
  Situation situation{
      workload_.Picture(*entry->machine, entry->idle.predicted_seconds, pending.repeat),
      pending.occupied};
  // In a stream of jobs the machine is idle only for a moment. A plan with many hand-overs would
  // then wait at each of them for a stage of the jobs that follow.
  if (std::exchange(entry->met_load, !situation.backlog.empty()) && situation.backlog.empty() &&
      HandsOverOften(entry->idle)) {
    situation.backlog.assign(entry->machine->devices.size(), entry->idle.predicted_seconds);
  }
  auto key = std::pair(situation.backlog, situation.occupied);
  const auto known = entry->under_load.find(key);
  if (known != entry->under_load.end() || (key.first.empty() && key.second.empty())) {
    Reply(pending, known == entry->under_load.end() ? entry->idle : known->second);
    return then();
  }
  auto make = [entry, situation = std::move(situation)](bool quick) mutable {
    situation.quick = quick;
    return KeyedByContent(PlanFor(entry->program, entry->options, *entry->machine, situation));
  };
  Compute(entry->large, std::move(make),
          [this, entry, key = std::move(key), pending = std::move(pending),
           then = std::move(then)](MaybePlanned planned) mutable {
            // If avoiding the busy devices would overfill the others, the job waits for them.
            if (!planned.ok() && key.second.empty()) planned = entry->idle;
            if (planned.ok()) {
              const int64_t bytes = std::ssize(entry->under_load) * PlanWeight(*entry->program);
              if (entry->under_load.size() == kMaxPlansUnderLoad || bytes > kBytesUnderLoad) {
                entry->under_load.clear();
              }
              entry->under_load.emplace(std::move(key), *planned);
              if (entry->machine == machine_(entry->barred_gpus)) Remember(entry);
              Reply(pending, *std::move(planned));
            } else {
              pending.answer(planned.status());
            }
            then();
          });
}

void Planner::PlaceNextLarge() {
  const auto gone_on = std::make_shared<bool>(false);
  const auto go_on = [this, gone_on] {
    if (std::exchange(*gone_on, true)) return;
    large_.pop_front();
    // Posted, since a long line of answers from the cache would otherwise nest.
    if (!large_.empty()) executor_.Post([this] { PlaceNextLarge(); });
  };
  PlaceUnderLoad(std::move(large_.front()), go_on);
  if (!*gone_on) executor_.PostAfter(kPlanPatience, go_on);
}

void Planner::Reply(Pending& pending, PlannedJob planned) {
  planned.predicted_seconds +=
      static_cast<double>(pending.repeat - 1) * (planned.predicted_seconds + kHandOverSeconds);
  planned.predicted_seconds += workload_.DelayOf(*planned.plan, planned.predicted_seconds);
  pending.answer(std::move(planned));
}

void Planner::RefineIfWorthIt(const std::shared_ptr<Entry>& entry, int64_t repeat) {
  const double earned =
      kRefiningShare * static_cast<double>(entry->uses) * entry->idle.predicted_seconds;
  entry->uses += repeat;
  if (refining_ || !entry->idle.plan->has_choices) return;
  if (entry->refined_seconds == kLastRefiningSeconds ||
      earned < std::max(kFirstRefiningSeconds, kRefiningGrowth * entry->refined_seconds)) {
    return;
  }
  // The search would take a core from other jobs that are running on the cores.
  for (size_t device = 0; device < entry->machine->devices.size(); ++device) {
    if (!entry->machine->devices[device].is_card() && workload_.backlog()[device] > 0) return;
  }
  const double seconds = std::min(earned, kLastRefiningSeconds);
  entry->refined_seconds = seconds;
  refining_ = true;
  const auto make = [entry, seconds](bool /*quick*/) {
    return KeyedByContent(
        PlanFor(entry->program, entry->options, *entry->machine, {.refine_seconds = seconds}));
  };
  Compute(/*large=*/true, make, [this, entry](MaybePlanned refined) {
    refining_ = false;
    // A new plan must be compiled, so it has to be clearly better.
    if (refined.ok() && refined->predicted_seconds < 0.99 * entry->idle.predicted_seconds) {
      entry->idle = *std::move(refined);
    }
  });
}

}  // namespace gpuyard::server
