#include "server/models/job_router.h"

#include "common/status_macros.h"
#include "server/models/ways.h"
#include "server/placement/candidates.h"

namespace gpuyard::server {
namespace {

class PlanObserver final : public JobObserver {
 public:
  explicit PlanObserver(Planner::Answer answer) : answer_(std::move(answer)) {}

  void OnFinished(absl::StatusOr<JobResult> result) override {
    result.ok() ? answer_(std::move(result->planned)) : answer_(result.status());
  }

 private:
  Planner::Answer answer_;
};

LayoutOptions::Source SourceOf(const std::optional<JobInput>& input) {
  using enum LayoutOptions::Source;
  if (!input.has_value()) return kAtHand;
  if (std::holds_alternative<JobInput::InResident>(input->content)) return kResident;
  return std::holds_alternative<JobInput::Streamed>(input->content) ? kStreamed : kAtHand;
}

}  // namespace

void JobRouter::Submit(uint64_t id, JobRequest request, std::shared_ptr<JobObserver> observer) {
  if (request.graph->model_calls.empty()) {
    return scheduler_.Submit(id, std::move(request), std::move(observer));
  }
  absl::StatusOr<Decision> decision = Decide(request);
  if (!decision.ok()) return observer->OnFinished(decision.status());
  LayoutOptions& options = decision->options;
  std::shared_ptr<const Graph> graph = request.graph;
  const auto job = std::make_shared<ModelJob>(scheduler_, store_, id, std::move(request),
                                              std::move(decision->calls), std::move(observer),
                                              [this, id] { jobs_.erase(id); });
  if (id != kPlanOnlyId) jobs_.emplace(id, job);
  std::string key = graph->id + options.Key();
  if (const auto* layout = layouts_.Find(key)) return job->Start(*layout);
  store_.executor().Offload(
      [this, job, key = std::move(key), graph = std::move(graph), options = std::move(options)] {
        store_.executor().Post([this, job, key, made = MakeLayout(*graph, options)]() mutable {
          if (!made.ok()) return job->Cancel(made.status());
          const auto layout = std::make_shared<const Layout>(*std::move(made));
          layouts_.Insert(key, layout, 3 * layout->graph->Weight());
          job->Start(layout);
        });
      });
}

void JobRouter::Cancel(uint64_t id, const absl::Status& cause) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return scheduler_.Cancel(id, cause);
  std::shared_ptr<ModelJob>(found->second)->Cancel(cause);
}

void JobRouter::PlanOnly(JobRequest request, Planner::Answer answer) {
  if (request.graph->model_calls.empty()) {
    return scheduler_.PlanOnly(std::move(request), std::move(answer));
  }
  Submit(kPlanOnlyId, std::move(request), std::make_shared<PlanObserver>(std::move(answer)));
}

// Every pin is checked here, before any part runs.
absl::StatusOr<JobRouter::Decision> JobRouter::Decide(const JobRequest& request) {
  std::vector<ModelJob::Call> calls;
  LayoutOptions options;
  const Graph& graph = *request.graph;
  const Machine& machine = scheduler_.CurrentMachine();
  ASSIGN_OR_RETURN(const Constraints constraints,
                   ResolveConstraints(graph,
                                      {.default_device = request.default_device,
                                       .soft_placement = request.soft_placement},
                                      machine));
  for (const int32_t index : graph.model_calls) {
    const Node& node = graph.nodes[index];
    const Attributes attributes(node.attributes, node.op->attributes);
    const absl::StatusOr<ModelRef> model =
        store_.Find(request.caller.user, attributes.Text("model"));
    RETURN_IF_ERROR(graph.Blame(index, model.status()));
    const Constraint& constraint = constraints.Of(node.group);
    const absl::StatusOr<ModelRun> run =
        ChooseWay(*(*model)->content, attributes.Text("run"), request.loop.has_value(), constraint,
                  machine, store_);
    RETURN_IF_ERROR(graph.Blame(index, run.status()));
    calls.push_back({*model, constraint});
    options.calls.push_back({(*model)->content, *run});
  }
  for (const std::optional<JobInput>& input : request.inputs)
    options.feeds.push_back(SourceOf(input));
  for (const KeepRequest& keep : request.keep) options.kept_outputs.push_back(keep.output);
  if (std::ranges::any_of(options.calls, [](const auto& call) { return call.run.whole; })) {
    options.group_pins = PinGroups(graph, constraints, options.calls);
  }
  return Decision{std::move(calls), std::move(options)};
}

std::map<int32_t, GroupPin> JobRouter::PinGroups(const Graph& graph, const Constraints& constraints,
                                                 std::span<const LayoutOptions::Call> calls) {
  const Machine& machine = scheduler_.CurrentMachine();
  std::set<int32_t> with_whole_call;
  for (size_t i = 0; i < calls.size(); ++i) {
    if (calls[i].run.whole) with_whole_call.insert(graph.nodes[graph.model_calls[i]].group);
  }
  std::map<int32_t, GroupPin> pins;
  std::vector<int32_t> groups_on(machine.devices.size());
  for (int32_t index = 0; index < std::ssize(graph.nodes); ++index) {
    const int32_t group = graph.nodes[index].group;
    if (group == index || constraints.of_group[group] == kNone || pins.contains(group)) continue;
    const Constraint& constraint = constraints.Of(group);
    GroupPin& pin = pins[group];
    pin.moved_cause = constraint.moved_cause;
    std::vector<int32_t> devices = TargetDevices(constraint, machine);
    const int32_t first = devices[0];
    if (constraint.devices.empty() && !machine.devices[first].is_gpu) {
      pin.no_gpu_cause = NoGpuCause(machine);
    }
    if (with_whole_call.contains(group)) {
      std::erase_if(devices, [&](int32_t it) { return !store_.ObstacleOn(it).empty(); });
    }
    // ChooseWay has refused it, unless it is free to use a CPU.
    if (devices.empty()) {
      devices = CpuDevices(machine);
      pin.no_gpu_cause = store_.ObstacleOn(first);
    }
    const int32_t device = std::ranges::min(devices, {}, [&](int32_t it) {
      return std::tuple(ReachOf(machine.devices[it]), groups_on[it],
                        scheduler_.workload().backlog()[it]);
    });
    ++groups_on[device];
    pin.device = machine.devices[device].name;
  }
  return pins;
}

}  // namespace gpuyard::server
