#include "server/models/joined_plan.h"

#include <absl/strings/str_cat.h>

#include "common/text.h"
#include "server/placement/reasons.h"

namespace gpuyard::server {
namespace {

void AppendNew(const std::vector<std::string>& sentences, std::vector<std::string>& all) {
  for (const std::string& sentence : sentences) {
    if (std::ranges::count(all, sentence) == 0) all.push_back(sentence);
  }
}

}  // namespace

JoinedPlan::JoinedPlan(const Layout& layout, const Machine& machine, bool trace)
    : layout_(layout), machine_(machine), trace_(trace) {
  program_->graph = layout.graph;
  plan_->program = program_;
  plan_->string_outputs = layout.string_outputs;
  plan_->memory.resize(machine.capacity.size());
  plan_->report.placement.assign(layout.graph->nodes.size(), {kNone, "unused"});
  result_.kernel_seconds.resize(machine.devices.size());
}

void JoinedPlan::Add(const Layout::Part& part, const JobResult& result,
                     std::span<const TensorType> output_types, double start_seconds) {
  const Plan& plan = *result.planned.plan;
  AddReport(part, plan.report);
  AddStages(part, result, start_seconds);
  for (size_t memory = 0; memory < plan.memory.size(); ++memory) {
    int64_t& peak = plan_->memory[memory].bytes;
    peak = std::max(peak, plan.memory[memory].bytes);
  }
  for (size_t device = 0; device < result.kernel_seconds.size(); ++device) {
    result_.kernel_seconds[device] += result.kernel_seconds[device];
  }
  result_.planned.predicted_seconds += result.planned.predicted_seconds;
  result_.wait_seconds += result.wait_seconds;
  result_.run_seconds += result.run_seconds;
  AppendNew(result.warnings, result_.warnings);
  if (part.whole_call == kNone || plan.stages[0].device >= machine_.first_cpu()) return;
  for (const TensorType& type : output_types) {
    if (std::ranges::count(type.shape, kUnknownSize) > 0) continue;
    plan_->report.copies.push_back(
        {part.nodes.back(), machine_.MemoryOf(plan.stages[0].device), kHostMemory, ByteSize(type)});
  }
}

void JoinedPlan::AddReport(const Layout::Part& part, const Report& report) {
  Report& joined = plan_->report;
  for (size_t i = 0; i < part.nodes.size(); ++i) {
    Report::Placement& placement = joined.placement[part.nodes[i]];
    // A source is in each part that reads it, and the first speaks for it.
    if (part.stand_ins[i] || placement.rule != "unused") continue;
    placement = report.placement[i];
    if (placement.part_of != kNone) placement.part_of = part.nodes[placement.part_of];
  }
  for (Report::Copy copy : report.copies) {
    copy.node = part.nodes[copy.node];
    joined.copies.push_back(copy);
  }
  AppendNew(report.warnings, joined.warnings);
  AppendNew(report.shortcuts, joined.shortcuts);
}

void JoinedPlan::AddStages(const Layout::Part& part, const JobResult& result,
                           double start_seconds) {
  const Plan& plan = *result.planned.plan;
  for (JobResult::Span span : result.spans) {
    span.stage += static_cast<int32_t>(plan_->stages.size());
    span.start_seconds += start_seconds;
    result_.spans.push_back(span);
  }
  for (const Stage& stage : plan.stages) {
    plan_->stages.push_back({.device = stage.device, .lane = stage.lane, .seconds = stage.seconds});
    if (!trace_) continue;
    plan_->stages.back().steps = stage.steps;
    for (const int32_t task : stage.step_tasks) {
      plan_->stages.back().step_tasks.push_back(task + std::ssize(program_->tasks));
    }
  }
  if (!trace_) return;
  for (Task task : plan.program->tasks) {
    task.node = part.nodes[task.node];
    program_->tasks.push_back(std::move(task));
  }
}

void JoinedPlan::ExplainGroup(const PinnedGroup& group) {
  Report& report = plan_->report;
  const GroupPin& pin = group.pin;
  const auto ran = [&](int32_t node) { return report.placement[node].device != kNone; };
  const auto first = std::ranges::find_if(group.nodes, ran);
  if (first == group.nodes.end()) return;
  const auto explain = [&](std::span<const int32_t> nodes, const Reason& reason) {
    for (const int32_t node : nodes) {
      if (report.placement[node].rule != "pinned") continue;
      report.placement[node].rule = reason.rule;
      report.placement[node].reason = reason.text;
    }
  };
  const std::string nodes =
      NodesText(*layout_.graph, *first, std::ranges::count_if(group.nodes, ran));
  if (!pin.moved_cause.empty()) {
    explain(group.nodes, Reason::Moved(pin.moved_cause));
    const DeviceModel& device = machine_.devices[report.placement[*first].device];
    report.warnings.push_back(MovedWarning(nodes, device, pin.moved_cause));
  }
  if (!pin.no_gpu_cause.empty()) {
    explain(group.nodes, Reason::NoGpu(pin.no_gpu_cause));
    report.fallback_cause = pin.no_gpu_cause;
    report.warnings.push_back(CpuWarning("colocated work", nodes, pin.no_gpu_cause));
  }
  explain(group.unhinted, {"colocated", "on the device of the nodes that it is colocated with"});
}

JobResult JoinedPlan::Finish(std::vector<TensorType> output_types) && {
  for (TensorType& type : output_types) {
    program_->outputs.push_back(static_cast<int32_t>(program_->tasks.size()));
    program_->tasks.push_back({.type = std::move(type)});
  }
  std::vector<Report::Placement>& placement = plan_->report.placement;
  for (const auto& [alias, port] : layout_.aliases) {
    placement[alias] = {placement[port.node].device, "fused",
                        absl::StrCat("fused into ", Quote(layout_.graph->nodes[port.node].name)),
                        port.node};
  }
  for (const auto& [number, group] : layout_.groups) ExplainGroup(group);
  for (Report::Placement& entry : placement) {
    if (entry.rule == "unused") entry = Reason::Unused().On(kNone);
  }
  result_.planned.plan = plan_;
  return std::move(result_);
}

}  // namespace gpuyard::server
