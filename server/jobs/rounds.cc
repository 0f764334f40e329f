#include "server/jobs/rounds.h"

#include <algorithm>

#include "gpuyard/errors.h"
#include "server/jobs/job_models.h"

namespace gpuyard::server {
namespace {

// `made` gives each of the plan's passed outputs.
void PassOn(Job& job, absl::FunctionRef<JobModels::Known(Port, size_t)> made) {
  JobModels& models = *job.models;
  const Round& round = *job.plan().program->round;
  std::erase_if(models.known, [&](const JobModels::Known& it) {
    return !std::ranges::binary_search(round.still_needed, it.port);
  });
  for (size_t i = 0; i < round.passed.size(); ++i) models.known.push_back(made(round.passed[i], i));
  const std::vector<Node>& nodes = job.request.graph->nodes;
  std::set<int32_t> shared_groups;
  for (int32_t i = 0; i < std::ssize(nodes); ++i) {
    if (nodes[i].group != i) shared_groups.insert(nodes[i].group);
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    const int32_t device = job.plan().report.placement[i].device;
    if (device != kNone && shared_groups.contains(nodes[i].group)) {
      models.group_devices.emplace(nodes[i].group, device);
    }
  }
  models.rounds.push_back({.planned = job.planned,
                           .kernel_seconds = std::move(job.attempt.kernel_seconds),
                           .spans = std::move(job.attempt.spans)});
}

void AppendNew(const std::vector<std::string>& sentences, std::vector<std::string>& all) {
  for (const std::string& sentence : sentences) {
    if (std::ranges::count(all, sentence) == 0) all.push_back(sentence);
  }
}

void JoinReport(const Report& report, Report& joined) {
  if (joined.placement.empty()) joined.placement = report.placement;
  // A source is in each round that reads it, and the first speaks for it.
  for (size_t node = 0; node < report.placement.size(); ++node) {
    Report::Placement& placement = joined.placement[node];
    if (placement.rule != "unused") continue;
    placement = report.placement[node];
    const int32_t whole = placement.part_of;
    if (whole != kNone && report.placement[whole].rule == "unused") {
      placement.device = joined.placement[whole].device;
    }
  }
  joined.copies.insert(joined.copies.end(), report.copies.begin(), report.copies.end());
  AppendNew(report.warnings, joined.warnings);
  AppendNew(report.shortcuts, joined.shortcuts);
  if (joined.fallback_cause.empty()) joined.fallback_cause = report.fallback_cause;
}

void JoinStages(const JobResult& round, bool trace, Plan& joined, Program& program,
                JobResult& result) {
  const Plan& plan = *round.planned.plan;
  for (JobResult::Span span : round.spans) {
    span.stage += static_cast<int32_t>(joined.stages.size());
    result.spans.push_back(span);
  }
  for (const Stage& stage : plan.stages) {
    joined.stages.push_back({.device = stage.device, .lane = stage.lane, .seconds = stage.seconds});
    if (!trace) continue;
    joined.stages.back().steps = stage.steps;
    for (const int32_t task : stage.step_tasks) {
      joined.stages.back().step_tasks.push_back(task + std::ssize(program.tasks));
    }
  }
  const std::vector<Task>& tasks = plan.program->tasks;
  if (trace) program.tasks.insert(program.tasks.end(), tasks.begin(), tasks.end());
}

}  // namespace

bool IsInLastRound(const Job& job) {
  return job.models == nullptr || job.plan().program->round->last;
}

void EndRound(Job& job, const Machine& machine) {
  const Plan& plan = job.plan();
  const Program& program = *plan.program;
  PassOn(job, [&](Port port, size_t i) -> JobModels::Known {
    const Task& task = program.tasks[program.outputs[i]];
    const BlockRef& block = job.attempt.slots[plan.outputs[i].slot];
    if (task.kind != Task::Kind::kResult) return {port, task.type, block};
    const JobModels::Call& call = job.models->calls[program.tasks[task.inputs[0]].index];
    const TensorType& type = call.made.at(task.index);
    const int32_t memory = machine.MemoryOf(plan.output_devices[i]);
    if (memory != kHostMemory && program.round->calls.at(task.node).open) {
      job.models->copies.push_back({task.node, memory, kHostMemory, ByteSize(type)});
    }
    return {port, type, block};
  });
  for (size_t feed = 0; feed < job.feeds.size(); ++feed) {
    // An upload that is still needed has been passed on.
    if (job.feeds[feed].whole != nullptr) job.feeds[feed] = {};
  }
  job.attempt = {};
  job.overwriters.clear();
  // It is too late to send the job again.
  job.request.max_seconds = std::numeric_limits<double>::infinity();
}

absl::Status ForeseeRound(Job& job) {
  const Program& program = *job.plan().program;
  const Graph& graph = *program.graph;
  std::map<Port, TensorType>& unstated = job.models->unstated;
  PassOn(job, [&](Port port, size_t i) -> JobModels::Known {
    const auto call = program.round->calls.find(port.node);
    if (call == program.round->calls.end()) return {port, program.tasks[program.outputs[i]].type};
    const Forecast::Output& output = call->second.forecast.outputs[port.output];
    if (std::ranges::count(output.stated.shape, kUnknownSize) == 0) return {port, output.stated};
    unstated[port] = output.stated;
    return {port, output.type};
  });
  for (const int32_t index : graph.order) {
    const Node& node = graph.nodes[index];
    for (const Port input : node.inputs) {
      const auto read = unstated.find(input);
      if (!node.needed || read == unstated.end()) continue;
      if (node.op->name != "Identity") {
        return graph.Blame(
            input.node,
            InvalidArgument("SHAPE_NOT_STATIC",
                            "the model does not state this output's shape, so what follows it is "
                            "planned only once it has run; run the job, or plan it op by op"));
      }
      unstated[{index}] = read->second;
    }
  }
  return absl::OkStatus();
}

void JoinRounds(const Job& job, JobResult& result) {
  const JobModels& models = *job.models;
  if (models.rounds.empty() && job.id != kPlanOnlyId) return;
  const JobResult last{.planned = std::exchange(result.planned, {}),
                       .kernel_seconds = std::exchange(result.kernel_seconds, {}),
                       .spans = std::exchange(result.spans, {})};
  const Plan& last_plan = *last.planned.plan;
  const auto program = std::make_shared<Program>(job.request.graph);
  const auto plan = std::make_shared<Plan>(Plan{.program = program,
                                                .string_outputs = models.inlined->string_outputs,
                                                .loop = last_plan.loop,
                                                .memory = last_plan.memory});
  const auto join = [&](const JobResult& round) {
    const Plan& its = *round.planned.plan;
    JoinReport(its.report, plan->report);
    JoinStages(round, job.request.trace, *plan, *program, result);
    for (size_t i = 0; i < its.memory.size(); ++i) {
      plan->memory[i].bytes = std::max(plan->memory[i].bytes, its.memory[i].bytes);
    }
    result.kernel_seconds.resize(
        std::max(result.kernel_seconds.size(), round.kernel_seconds.size()));
    for (size_t i = 0; i < round.kernel_seconds.size(); ++i) {
      result.kernel_seconds[i] += round.kernel_seconds[i];
    }
    result.planned.predicted_seconds += round.planned.predicted_seconds;
  };
  std::ranges::for_each(models.rounds, join);
  plan->report.copies.insert(plan->report.copies.end(), models.copies.begin(), models.copies.end());
  join(last);
  for (size_t i = 0; i < program->graph->outputs.size(); ++i) {
    const Task& task = last_plan.program->tasks[last_plan.program->outputs[i]];
    const auto unstated = models.unstated.find(program->graph->outputs[i].port);
    program->outputs.push_back(static_cast<int32_t>(program->tasks.size()));
    program->tasks.push_back(
        {.type = unstated == models.unstated.end() ? task.type : unstated->second,
         .bytes = task.bytes});
  }
  result.planned.plan = plan;
}

}  // namespace gpuyard::server
