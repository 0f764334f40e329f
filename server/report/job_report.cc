#include "server/report/job_report.h"

#include <algorithm>
#include <map>

#include "server/report/report.h"
#include "server/report/stage_summary.h"

namespace gpuyard::server {
namespace {

void AddGraphEdges(const Graph& graph, v1::JobReport& message) {
  std::vector<int32_t> last_reader(graph.nodes.size(), kNone);
  for (int32_t node = 0; node < std::ssize(graph.nodes); ++node) {
    for (const Port& input : graph.nodes[node].inputs) {
      if (input.node == kNone || std::exchange(last_reader[input.node], node) == node) continue;
      message.add_edge_sources(input.node);
      message.add_edge_targets(node);
    }
  }
}

}  // namespace

v1::JobReport ReportPlan(const std::shared_ptr<const Plan>& plan, const Machine& machine) {
  // Its encoded report is not shared with any job, so the executor need not be involved.
  const PlannedJob planned{.plan = plan};
  v1::JobReport message;
  v1::Report& report = *message.mutable_report();
  report = SummarizePlan(planned, machine);
  const std::string_view entries = ReportEntries(
      planned, machine, /*detail=*/false, std::numeric_limits<int64_t>::max(), /*batched=*/false);
  report.set_summarized(entries.empty() || !report.MergeFromString(entries));
  if (!report.summarized()) AddGraphEdges(*plan->program->graph, message);
  for (int32_t i = 0; i < std::ssize(plan->stages); ++i) {
    const Stage& stage = plan->stages[i];
    const StageSummary summary = SummarizeStage(*plan->program, stage);
    v1::Stage& entry = *message.add_stages();
    entry.set_device(machine.devices[stage.device].name);
    entry.set_lane(kLaneNames[static_cast<size_t>(stage.lane)]);
    entry.set_name(summary.name);
    entry.mutable_nodes()->Add(summary.nodes.begin(), summary.nodes.end());
    entry.set_copied_bytes(summary.copied_bytes);
    entry.set_predicted_seconds(stage.seconds);
    entry.set_repeats(plan->Repeats(i));
  }
  return message;
}

void AddMeasurements(const JobMeasurements& job, const Machine& machine, v1::JobReport& message) {
  v1::Report& report = *message.mutable_report();
  report.set_predicted_seconds(job.predicted_seconds);
  report.mutable_warnings()->Add(job.warnings.begin(), job.warnings.end());
  message.set_iterations(job.iterations);

  std::map<std::string_view, double> seconds_per_iteration;
  for (const v1::Stage& stage : message.stages()) {
    if (!stage.repeats() || stage.lane() != kLaneNames[static_cast<size_t>(Lane::kCompute)])
      continue;
    seconds_per_iteration[stage.device()] += stage.predicted_seconds();
  }
  const auto repeats = static_cast<double>(std::max<int64_t>(job.iterations - 1, 0));
  for (v1::DeviceSummary& entry : *report.mutable_devices()) {
    entry.set_predicted_seconds(entry.predicted_seconds() +
                                repeats * seconds_per_iteration[entry.device()]);
    const ptrdiff_t device =
        std::ranges::find(machine.devices, entry.device(), &DeviceModel::name) -
        machine.devices.begin();
    if (device < std::ssize(job.kernel_seconds)) {
      entry.set_measured_seconds(job.kernel_seconds[device]);
    }
  }

  // A span has the number of its last iteration.
  std::vector<int64_t> iterations_done(message.stages_size());
  for (const JobResult::Span& span : job.spans) {
    // A job that is being placed again may still have the spans of its earlier plan.
    if (span.stage >= message.stages_size()) continue;
    v1::StageRun& run = *message.add_timeline();
    run.set_stage(span.stage);
    run.set_start_seconds(std::max(0.0, span.start_seconds));
    run.set_seconds(span.seconds);
    const int64_t before = std::exchange(iterations_done[span.stage], span.iteration + 1);
    run.set_iterations(message.stages(span.stage).repeats() ? span.iteration + 1 - before : 1);
  }
  message.set_timeline_cut(job.spans.size() >= JobResult::kMaxSpans);
}

}  // namespace gpuyard::server
