#include "server/jobs/job_models.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <cmath>

#include "server/graph/folding.h"
#include "server/jobs/job_ways.h"
#include "server/jobs/model_calls.h"
#include "server/models/forecast.h"
#include "server/models/ways.h"
#include "server/models/weight_sets.h"
#include "server/placement/candidates.h"

namespace gpuyard::server {
namespace {

constexpr double kUnknownCallSeconds = 5e-3;

// So that calls of about the same length share a plan.
double RoundedSeconds(double seconds) {
  return std::exp2(std::round(2 * std::log2(std::max(seconds, 1e-4))) / 2);
}

size_t FirstWeightFeed(const JobModels& models) {
  return models.inlined->graph->feeds.size() - models.inlined->weights.size();
}

// Only a job that can never reach a GPU may pack them. Its first call holds them twice over.
bool PacksWeights(const Job& job, const Machine& machine) {
  if (job.models->frugal || job.request.loop.has_value() || job.request.unfused) return false;
  const auto is_cpu = [&](int32_t device) { return device >= machine.first_cpu(); };
  int64_t bytes = 0;
  for (const JobModels::Use& use : job.models->uses) {
    const std::vector<int32_t>& pins = use.constraint.devices;
    const bool is_pinned_to_cpus =
        !job.request.soft_placement && !pins.empty() && std::ranges::all_of(pins, is_cpu);
    if (!is_cpu(0) && !is_pinned_to_cpus) return false;
    bytes += use.model->content->bytes;
  }
  return bytes <= machine.capacity[kHostMemory] / 5;
}

// Returns the set that each call uses, or null for one that makes its own.
std::map<int32_t, WeightSet*> SupplyWeights(Job& job, const Machine& machine,
                                            std::span<const double> backlog) {
  JobModels& models = *job.models;
  models.kept_feeds.clear();
  std::map<int32_t, WeightSet*> sets;
  for (const auto [call, index] : models.inlined->weights) {
    if (models.frugal || sets.contains(call)) continue;
    const JobModels::Use& use = models.uses[call];
    sets[call] =
        ChooseWeightSet(*use.model, use.constraint, machine, backlog,
                        {.will_run = job.id != kPlanOnlyId, .packed = PacksWeights(job, machine)});
  }
  for (const auto [call, index] : models.inlined->weights) {
    const Weight& weight = models.uses[call].model->content->imported.weights[index];
    WeightSet* const set = sets[call];
    // A job that repeats loads them once anyway.
    if (set == nullptr && !models.frugal && !job.request.loop.has_value()) {
      models.kept_feeds.insert(static_cast<int32_t>(job.feeds.size()));
    }
    job.request.inputs.emplace_back(JobInput{weight.type, JobInput::Inline{weight.bytes, true}});
    Job::Feed& feed = job.feeds.emplace_back();
    if (set == nullptr || set->weights[index].block == nullptr) continue;
    set->last_used = models.store.executor().Now();
    feed = {set->weights[index].block, set->weights[index].device};
    job.request.inputs.back()->content = JobInput::Held();
  }
  return sets;
}

void SupplyPrepared(Job& job, int32_t call, WeightSet& set) {
  const auto held = std::span(set.weights).last(set.prepared.size());
  set.last_used = job.models->store.executor().Now();
  for (size_t i = 0; i < held.size(); ++i) {
    job.models->round.prepared.push_back({call, set.prepared[i].key});
    job.request.inputs.emplace_back(JobInput{set.prepared[i].type, JobInput::Held()});
    job.feeds.push_back({held[i].block, held[i].device});
  }
}

// A free GPU gets a further replica once calls have waited for as long as making it takes.
bool RepaysReplica(const JobModels::Call& call, const PlanOptions::Call& offer,
                   const Machine& machine, std::span<const double> backlog) {
  std::optional<double> with;
  std::optional<double> without;
  for (const int32_t device : TargetDevices(call.constraint, machine)) {
    const PlanOptions::Call::Device& it = offer.devices[device];
    if (!it.can_run || ReachOf(machine.devices[device]) != Reach::kFree) continue;
    std::optional<double>& least = it.has_replica ? with : without;
    least = std::min(least.value_or(backlog[device]), backlog[device]);
  }
  return with.has_value() && without.has_value() &&
         call.model->RepaysReplica(*with - *without, call.model->load_seconds);
}

void SupplyCall(Job& job, JobModels::Call& call, const Machine& machine,
                std::span<const double> backlog) {
  JobModels& models = *job.models;
  const Model& model = *call.model;
  const Model::Experience& experience = call.experience();
  RoundOptions::Call& options = models.round.calls.emplace_back(
      [content = model.content](auto inputs) { return ForecastCall(*content, inputs); },
      model.shapes_vary, experience.seconds > kSlowCallSeconds, call.output_bytes);
  if (!models.frugal) {
    options.output_bytes.insert(experience.output_bytes.begin(), experience.output_bytes.end());
  }
  const double seconds = experience.seconds > 0 ? experience.seconds : model.last_call_seconds;
  const auto first = std::ranges::find(models.calls, call.model, &JobModels::Call::model);
  PlanOptions::Call& offer = models.offers.emplace_back(
      PlanOptions::Call{.model = static_cast<int32_t>(first - models.calls.begin()),
                        .seconds = RoundedSeconds(seconds > 0 ? seconds : kUnknownCallSeconds),
                        .load_seconds = RoundedSeconds(model.load_seconds),
                        .wanted_bytes = experience.wanted_bytes,
                        .ran_out = models.too_little.contains(&model),
                        .allow_tf32 = models.fast});
  // Strings are made and read on the host.
  const auto is_plain = [](const OnnxPort& port) { return ParseDType(port.dtype).ok(); };
  const bool has_cards = machine.devices[0].is_card();
  const bool may_stay = has_cards && std::ranges::all_of(model.content->inputs, is_plain) &&
                        std::ranges::all_of(model.content->outputs, is_plain);
  for (int32_t device = 0; device < std::ssize(machine.devices); ++device) {
    const std::string& obstacle = models.store.ObstacleOn(device);
    if (offer.obstacle.empty()) offer.obstacle = obstacle;
    offer.devices.push_back({obstacle.empty(), models.ReplicaOn(model, device, machine) != nullptr,
                             models.LeastBytes(model, machine.devices[device]),
                             may_stay && models.store.SharesCardMemory(device)});
  }
  if (job.id != kPlanOnlyId && RepaysReplica(call, offer, machine, backlog)) offer.load_seconds = 0;
}

std::optional<Tensor> SmallValue(const TensorType& type, const void* data) {
  if (data == nullptr || ElementCount(type.shape) > kMaxFoldedElements) return std::nullopt;
  absl::StatusOr<Tensor> value = Tensor::Allocate(type);
  if (!value.ok()) return std::nullopt;
  std::copy_n(static_cast<const std::byte*>(data), ByteSize(type), value->mutable_bytes().begin());
  return *std::move(value);
}

void InlineCalls(const JobRef& job, std::span<const ModelRef> bound, const Machine& machine,
                 absl::AnyInvocable<void(const absl::Status&)> on_ready) {
  job->models->own_graph = job->request.graph;
  absl::StatusOr<InliningOptions> options = ChooseWays(*job, bound, machine);
  if (!options.ok()) return on_ready(options.status());
  job->models->store.Inline(
      job->request.graph, *std::move(options),
      [job, on_ready = std::move(on_ready)](const auto& inlined) mutable {
        if (job->finished()) return;
        if (!inlined.ok()) return on_ready(inlined.status());
        JobModels& models = *job->models;
        models.inlined = *inlined;
        const auto own = std::exchange(job->request.graph, models.inlined->graph);
        for (const int32_t node : job->request.graph->model_calls) {
          const auto use = std::ranges::find(own->model_calls, node);
          models.calls.push_back({models.uses[use - own->model_calls.begin()]});
        }
        on_ready(absl::OkStatus());
      });
}

}  // namespace

int64_t JobModels::LeastBytes(const Model& model, const DeviceModel& device) const {
  const auto tried = too_little.find(&model);
  return tried == too_little.end() ? LeastBudget(*model.content, device)
                                   : ModelWorkerOverhead(device) + tried->second + kBufferAlignment;
}

std::shared_ptr<Replica> JobModels::ReplicaOn(const Model& model, int32_t device,
                                              const Machine& machine) const {
  std::shared_ptr<Replica> replica = model.ReplicaOn(device, UsesTf32(machine.devices[device]));
  if (replica != nullptr && replica->bytes() < LeastBytes(model, machine.devices[device]))
    return {};
  return replica;
}

void BeginModels(const JobRef& job, ModelStore& store, const Machine& machine,
                 absl::AnyInvocable<void(const absl::Status&)> on_ready) {
  const std::shared_ptr<JobModels> failed =
      std::exchange(job->models, std::make_shared<JobModels>(store));
  JobRequest& request = job->request;
  job->models->fast = request.fast;
  request.may_overwrite_segments = false;  // A call may have to run again.
  if (failed != nullptr) {
    request.graph = failed->own_graph;
    request.inputs.resize(FirstWeightFeed(*failed));
    job->feeds.resize(request.inputs.size());
    job->models->failed = failed;
    job->models->versions = failed->versions;
    // It keeps its models, even if they have been unloaded or replaced meanwhile.
    std::vector<ModelRef> same;
    same.reserve(failed->uses.size());
    for (const JobModels::Use& use : failed->uses) same.push_back(use.model);
    return InlineCalls(job, same, machine, std::move(on_ready));
  }
  const Graph& graph = *request.graph;
  const auto by_name = [&](int32_t call) { return CallsByName(graph.nodes[call]); };
  if (std::ranges::none_of(graph.model_calls, by_name)) {
    return InlineCalls(job, {}, machine, std::move(on_ready));
  }
  store.names().Bind(
      {request.caller.user, request.graph, !request.default_device.empty(), request.served},
      [job, on_ready = std::move(on_ready)](absl::StatusOr<ModelNames::Bound> bound) mutable {
        if (job->finished()) return;
        if (!bound.ok()) return on_ready(bound.status());
        job->request.graph = std::move(bound->graph);
        job->models->versions = std::move(bound->versions);
        InlineCalls(job, bound->models, *bound->machine, std::move(on_ready));
      });
}

void EndModels(Job& job) {
  CancelCalls(job);
  ReleaseReplicas(job);
  for (const JobModels* it = job.models.get(); it != nullptr; it = it->failed.get()) {
    for (const JobModels::Use& use : it->uses) it->store.EndJob(*use.model);
  }
}

void SupplyModels(Job& job, const Machine& machine, std::span<const double> backlog) {
  JobModels& models = *job.models;
  std::vector<std::optional<JobInput>>& inputs = job.request.inputs;
  inputs.resize(FirstWeightFeed(models));
  job.feeds.resize(inputs.size());
  size_t signature = absl::HashOf(job.request.graph->id);
  for (const std::optional<JobInput>& input : inputs) {
    if (input.has_value()) signature = absl::HashOf(signature, input->type.shape);
  }
  const std::map<int32_t, WeightSet*> sets = SupplyWeights(job, machine, backlog);
  models.round = {.weights = models.inlined->weights,
                  .frugal = models.frugal,
                  .packs_weights = PacksWeights(job, machine)};
  for (const auto& [port, type, block] : models.known) {
    models.round.known.push_back(port);
    inputs.emplace_back(JobInput{type, JobInput::Held()});
    job.feeds.push_back({block, machine.first_cpu()});
  }
  for (const auto [call, set] : sets) {
    if (set != nullptr) SupplyPrepared(job, call, *set);
  }
  models.offers.clear();
  for (JobModels::Call& call : models.calls) {
    call.signature = absl::HashOf(signature, models.offers.size());
    SupplyCall(job, call, machine, backlog);
  }
}

void AddModelsTo(const Job& job, Planner::Question& question) {
  const JobModels& models = *job.models;
  const Graph& graph = *job.request.graph;
  question.program.round = models.round;
  question.options.calls = models.offers;
  question.options.group_devices = models.group_devices;
  std::vector<ProgramOptions::Feed>& feeds = question.program.feeds;
  for (const int32_t feed : models.kept_feeds) feeds[feed].kept = true;
  for (size_t feed = 0; feed < FirstWeightFeed(models); ++feed) {
    feeds[feed].streamed = IsStreamed(job.request.inputs[feed]);
  }
  for (const auto& [port, type, block] : models.known) {
    const bool needs_value = block != nullptr && graph.nodes[port.node].decides_shape;
    feeds.push_back({type, SmallValue(type, needs_value ? block->data() : nullptr)});
    question.options.feed_devices.push_back(job.feeds[feeds.size() - 1].device);
  }
  while (feeds.size() < job.feeds.size()) {
    question.options.feed_devices.push_back(job.feeds[feeds.size()].device);
    feeds.push_back({job.request.inputs[feeds.size()]->type});
  }
  // The elements of a small input may show how much work a call is.
  for (size_t i = 0; i < models.calls.size(); ++i) {
    if (models.calls[i].model->content->shapes_suffice) continue;
    for (const Port port : graph.nodes[graph.model_calls[i]].inputs) {
      const int32_t feed = port.node == kNone ? kNone : graph.nodes[port.node].feed;
      if (feed == kNone || !job.request.inputs[feed].has_value()) continue;
      const auto& [type, content] = *job.request.inputs[feed];
      const auto* given = std::get_if<JobInput::Inline>(&content);
      if (given != nullptr && MayDecideWork(type) && std::ssize(given->bytes) == ByteSize(type)) {
        feeds[feed].value = SmallValue(type, given->bytes.data());
      }
    }
  }
}

bool BecomeFrugal(Job& job, const absl::Status& cause) {
  if (job.models == nullptr || job.is_parked()) return false;
  // The ops after a whole model may have been refused for a shape that was only forecast.
  const bool may_help =
      absl::IsResourceExhausted(cause) ||
      (absl::IsInvalidArgument(cause) && !job.models->calls.empty() && job.id != kPlanOnlyId);
  return may_help && !std::exchange(job.models->frugal, true);
}

void LoadWeights(const JobRef& job, const std::vector<HostBytes>& places,
                 std::function<void(int32_t)> on_arrived) {
  std::vector<std::tuple<int32_t, HostBytes, std::string_view>> copies;
  for (size_t feed = FirstWeightFeed(*job->models); feed < places.size(); ++feed) {
    if (places[feed].block == nullptr) continue;
    copies.emplace_back(feed, places[feed],
                        std::get<JobInput::Inline>(job->request.inputs[feed]->content).bytes);
  }
  if (copies.empty()) return;
  Executor& executor = job->models->store.executor();
  executor.Offload([&executor, held = job, copies = std::move(copies),
                    on_arrived = std::move(on_arrived)]() mutable {
    for (const auto& [feed, place, bytes] : copies) {
      std::ranges::copy(std::as_bytes(std::span(bytes)), place.bytes.begin());
      executor.Post([on_arrived, feed] { on_arrived(feed); });
    }
    // The job holds the model's files, and must not be destroyed on this thread.
    executor.Post([held = std::move(held)] {});
  });
}

void KeepWeights(const Job& job) {
  const JobModels& models = *job.models;
  const Plan& plan = job.plan();
  const Program& program = *plan.program;
  const Round& round = *program.round;
  std::map<int32_t, WeightSet> sets;
  const auto set_of = [&](int32_t call) -> WeightSet& {
    WeightSet& set = sets[call];
    if (set.weights.empty()) {
      set.weights.resize(models.uses[call].model->content->imported.weights.size());
      set.packed = models.round.packs_weights;
      set.last_used = models.store.executor().Now();
    }
    return set;
  };
  size_t output = plan.outputs.size() - round.kept_feeds.size() - round.prepared.size();
  const auto take_output = [&](WeightSet& set) -> WeightSet::Held {
    const int32_t device = plan.output_devices[output];
    set.devices.insert(device);
    return {job.attempt.slots[plan.outputs[output++].slot], device};
  };
  for (const int32_t feed : round.kept_feeds) {
    const auto [call, index] = models.inlined->weights[feed - FirstWeightFeed(models)];
    WeightSet& set = set_of(call);
    set.weights[index] = take_output(set);
  }
  for (const auto [call, key] : round.prepared) {
    WeightSet& set = set_of(call);
    set.prepared.push_back({key, program.tasks[program.outputs[output]].type});
    set.weights.push_back(take_output(set));
  }
  for (auto& [call, set] : sets) {
    AddWeightSet(*models.uses[call].model, std::move(set));
  }
}

}  // namespace gpuyard::server
