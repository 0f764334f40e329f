#include "server/jobs/job_ways.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/status_macros.h"
#include "server/graph/attributes.h"
#include "server/models/ways.h"

namespace gpuyard::server {
namespace {

// Calls whose inputs differ in size by less than about a fifth count as alike, so that texts of
// many lengths can be compared.
WayChoice::Call KindOfCall(const JobRequest& request) {
  double elements = 1;
  for (const std::optional<JobInput>& input : request.inputs) {
    if (input.has_value()) elements += static_cast<double>(ElementCount(input->type.shape));
  }
  return {absl::HashOf(request.graph->id, request.default_device, request.fast,
                       std::lround(4 * std::log2(elements))),
          elements};
}

// The type of each input that the job feeds straight to the call.
std::vector<std::optional<TensorType>> FedTypes(const JobRequest& request, const Node& call) {
  std::vector<std::optional<TensorType>> types;
  for (const Port port : call.inputs) {
    const int32_t feed = port.node == kNone ? kNone : request.graph->nodes[port.node].feed;
    const bool fed = feed != kNone && request.inputs[feed].has_value();
    types.push_back(fed ? std::optional(request.inputs[feed]->type) : std::nullopt);
  }
  return types;
}

ModelRun ChooseFreely(const Job& job, const Node& call, const DeviceModel& device,
                      JobModels::Use& use) {
  const JobModels& models = *job.models;
  std::optional<WayChoice>& choice = use.ways->choice;
  if (!choice.has_value()) {
    ModelRun predicted = PredictWay(*use.model->content, FedTypes(job.request, call), device);
    if (job.id == kPlanOnlyId) return predicted;
    choice.emplace(std::move(predicted));
  }
  // The time of a job with several models says little about any one of them.
  if (job.id == kPlanOnlyId || job.request.graph->model_calls.size() > 1 ||
      !models.store.measures_ways()) {
    return choice->run();
  }
  use.timed = KindOfCall(job.request);
  return choice->Next(*use.timed, use.model->load_seconds, models.store.executor().Now());
}

// A failure of a whole model is the model's own, unless the model has been running op by op.
bool MayChange(const JobModels::Use& use, const ModelRun& run) {
  const std::optional<WayChoice>& choice = use.ways->choice;
  if (!choice.has_value()) return !run.whole;
  return choice->has_alternative() && (!run.whole || choice->has_split());
}

// A job with a whole model may run in rounds, after which it is too late to change another's way.
void KeepAllWhole(const Job& job, InliningOptions& options) {
  for (size_t call = 0; call < options.calls.size(); ++call) {
    JobModels::Use& use = job.models->uses[call];
    if (use.whole || !use.may_change) continue;
    use.whole = true;
    use.may_change = false;
    if (job.id != kPlanOnlyId) use.ways->required[use.whole] = true;
    options.calls[call].run = {true, "whole, in ONNX Runtime, as another model of the job is"};
  }
}

// An upload that the plan does not read was not kept.
bool HasAllUploads(const Job& job) {
  std::set<int32_t> loaded;
  for (const Plan::Load& load : job.plan().loads) {
    loaded.insert(job.plan().program->tasks[load.task].feed);
  }
  for (int32_t feed = 0; feed < std::ssize(job.request.inputs); ++feed) {
    if (IsStreamed(job.request.inputs[feed]) && job.feeds[feed].block == nullptr &&
        !loaded.contains(feed)) {
      return false;
    }
  }
  return true;
}

}  // namespace

absl::StatusOr<InliningOptions> ChooseWays(const Job& job, std::span<const ModelRef> bound,
                                           const Machine& machine) {
  const JobRequest& request = job.request;
  const Graph& graph = *request.graph;
  JobModels& models = *job.models;
  ASSIGN_OR_RETURN(const Constraints constraints,
                   ResolveConstraints(graph,
                                      {.default_device = request.default_device,
                                       .soft_placement = request.soft_placement},
                                      machine));
  InliningOptions options;
  for (const int32_t index : graph.model_calls) {
    const Node& node = graph.nodes[index];
    const Attributes attributes(node.attributes, node.op->attributes);
    const size_t call = options.calls.size();
    absl::StatusOr<ModelRef> model = bound.empty() ? ModelRef() : bound[call];
    if (*model == nullptr) model = models.store.Find(request.caller.user, attributes.Text("model"));
    RETURN_IF_ERROR(graph.Blame(index, model.status()));
    const Constraint& constraint = constraints.Of(node.group);
    absl::StatusOr<std::optional<ModelRun>> run =
        RequiredWay(*(*model)->content, attributes.Text("run"), request.loop.has_value(),
                    constraint, machine, models.store);
    RETURN_IF_ERROR(graph.Blame(index, run.status()));
    models.store.BeginJob(**model);
    const DeviceModel& device = machine.devices[TargetDevices(constraint, machine)[0]];
    JobModels::Use& use = models.uses.emplace_back(*model, constraint, &(*model)->WaysOn(device));
    if (models.failed != nullptr && models.failed->uses[call].may_change) {
      *run = WayAfterFailure(models.failed->uses[call].whole);
    } else if (!run->has_value()) {
      *run = ChooseFreely(job, node, device, use);
      use.may_change = models.failed == nullptr && MayChange(use, run->value());
    } else if (job.id != kPlanOnlyId) {
      use.ways->required[run->value().whole] = true;
    }
    use.whole = run->value().whole;
    options.calls.push_back({(*model)->content, run->value()});
  }
  if (std::ranges::any_of(models.uses, &JobModels::Use::whole)) KeepAllWhole(job, options);
  for (const KeepRequest& keep : request.keep) options.kept_outputs.push_back(keep.output);
  return options;
}

bool TryOtherWay(Job& job, const absl::Status& cause) {
  if (job.models == nullptr || job.is_parked() || !job.restartable || !job.models->rounds.empty() ||
      std::ranges::none_of(job.models->uses, &JobModels::Use::may_change) ||
      (job.admission.has_value() && !HasAllUploads(job))) {
    return false;
  }
  job.models->way_failure = cause;
  return true;
}

bool MustChangeWay(const Job& job) {
  return job.models != nullptr && !job.models->way_failure.ok();
}

void LearnFromJob(const Job& job) {
  const JobModels& models = *job.models;
  if (models.failed != nullptr) {
    for (const JobModels::Use& use : models.failed->uses) {
      if (use.may_change)
        use.ways->choice->RuleOut(use.whole, models.failed->way_failure.message());
    }
    return;
  }
  // A published graph may leave the job with no model at all.
  if (models.uses.size() != 1 || !models.uses[0].timed.has_value()) return;
  const JobModels::Use& use = models.uses[0];
  // Waits for a turn are left out, since they depend on other jobs.
  double seconds = std::reduce(job.attempt.kernel_seconds.begin(), job.attempt.kernel_seconds.end(),
                               models.planning_seconds);
  for (const JobResult& round : models.rounds) {
    seconds = std::reduce(round.kernel_seconds.begin(), round.kernel_seconds.end(), seconds);
  }
  for (const Stage& stage : job.plan().stages) {
    if (stage.lane != Lane::kCompute) seconds += stage.seconds;
  }
  use.ways->choice->Measured(*use.timed, use.whole, seconds);
}

}  // namespace gpuyard::server
