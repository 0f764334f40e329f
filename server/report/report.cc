#include "server/report/report.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <utility>

namespace gpuyard::server {
namespace {

// Messages that are joined read as one, so each entry is written by itself, through the same
// strings.
std::string EncodeEntries(const Plan& plan, const Machine& machine, bool batched) {
  const Graph& graph = *plan.program->graph;
  const std::vector<Node>& nodes = graph.nodes;
  std::string bytes;
  v1::Report message;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Report::Placement& placement = plan.report.placement[i];
    v1::Placement& entry = *message.add_placement();
    entry.set_node(nodes[i].name);
    entry.set_op(nodes[i].op->name);
    entry.set_reason(placement.reason);
    entry.set_rule(placement.rule);
    if (const auto run = graph.model_runs.find(i); run != graph.model_runs.end()) {
      entry.set_op("Model");
      entry.set_model_run(run->second.whole ? "whole" : "split");
      entry.set_reason(absl::StrCat(run->second.reason, "; ", placement.reason));
    }
    // A published graph need call no model, and then its first output's node tells.
    if (batched && (graph.model_runs.empty() ? std::cmp_equal(i, graph.outputs[0].port.node)
                                             : graph.model_runs.contains(i))) {
      entry.set_reason(absl::StrCat(entry.reason(), "; in a batch with other calls"));
    }
    if (placement.part_of != kNone) entry.set_part_of(nodes[placement.part_of].name);
    if (placement.device != kNone) {
      entry.set_device(machine.devices[placement.device].name);
      entry.set_emulated(machine.devices[placement.device].emulated);
    }
    for (const int32_t device : placement.split_over)
      entry.add_split_over(machine.devices[device].name);
    message.AppendToString(&bytes);
    message.Clear();
  }
  for (const Report::Copy& copy : plan.report.copies) {
    v1::Copy& entry = *message.add_copies();
    entry.set_node(nodes[copy.node].name);
    entry.set_source(machine.MemoryName(copy.source_memory));
    entry.set_destination(machine.MemoryName(copy.destination_memory));
    entry.set_size_bytes(copy.bytes);
  }
  message.AppendToString(&bytes);
  return bytes;
}

void AddDeviceSummaries(const Plan& plan, const Machine& machine, v1::Report& message) {
  std::vector<int64_t> nodes(machine.devices.size());
  for (const Report::Placement& placement : plan.report.placement) {
    if (!placement.split_over.empty()) {
      for (const int32_t device : DevicesOf(placement)) ++nodes[device];
    } else if (placement.device != kNone) {
      ++nodes[placement.device];
    }
  }
  std::vector<double> seconds(machine.devices.size());
  std::vector<bool> has_stages(machine.devices.size());
  for (const Stage& stage : plan.stages) {
    has_stages[stage.device] = true;
    if (stage.lane == Lane::kCompute) seconds[stage.device] += stage.seconds;
  }
  std::vector<int64_t> bytes_in(machine.capacity.size());
  std::vector<int64_t> bytes_out(machine.capacity.size());
  for (const Report::Copy& copy : plan.report.copies) {
    bytes_in[copy.destination_memory] += copy.bytes;
    bytes_out[copy.source_memory] += copy.bytes;
  }
  for (int32_t device = 0; device < std::ssize(machine.devices); ++device) {
    if (nodes[device] == 0 && !has_stages[device]) continue;
    v1::DeviceSummary& entry = *message.add_devices();
    entry.set_device(machine.devices[device].name);
    entry.set_emulated(machine.devices[device].emulated);
    entry.set_nodes(nodes[device]);
    entry.set_predicted_seconds(seconds[device]);
    entry.set_bytes_in(bytes_in[machine.MemoryOf(device)]);
    entry.set_bytes_out(bytes_out[machine.MemoryOf(device)]);
  }
}

// All that every job of this plan has in common.
v1::Report Summarize(const Plan& plan, const Machine& machine) {
  v1::Report message;
  for (const std::string& warning : plan.report.warnings) message.add_warnings(warning);
  for (const std::string& shortcut : plan.report.shortcuts) message.add_shortcuts(shortcut);
  for (int32_t memory = 0; memory < std::ssize(plan.memory); ++memory) {
    if (plan.memory[memory].bytes == 0) continue;
    v1::MemoryUse& entry = *message.add_memory();
    entry.set_device(machine.MemoryName(memory));
    entry.set_peak_bytes(plan.memory[memory].bytes);
  }
  AddDeviceSummaries(plan, machine, message);
  return message;
}

double KernelSecondsPerIteration(const Plan& plan, int32_t device) {
  if (!plan.loop.has_value()) return 0;
  double seconds = 0;
  for (int32_t i = plan.loop->first; i < plan.loop->end; ++i) {
    const Stage& stage = plan.stages[i];
    if (stage.device == device && stage.lane == Lane::kCompute) seconds += stage.seconds;
  }
  return seconds;
}

}  // namespace

v1::Report SummarizePlan(const PlannedJob& planned, const Machine& machine) {
  std::string& encoded = planned.encoded_report->summary;
  v1::Report message;
  if (encoded.empty() || !message.ParseFromString(encoded)) {
    message = Summarize(*planned.plan, machine);
    encoded = message.SerializeAsString();
  }
  message.set_predicted_seconds(planned.predicted_seconds);
  return message;
}

v1::Report SummarizeRun(const JobResult& result, const Machine& machine) {
  v1::Report message = SummarizePlan(result.planned, machine);
  for (const std::string& warning : result.warnings) message.add_warnings(warning);
  int32_t device = 0;
  for (v1::DeviceSummary& entry : *message.mutable_devices()) {
    while (machine.devices[device].name != entry.device()) ++device;
    entry.set_predicted_seconds(entry.predicted_seconds() +
                                static_cast<double>(result.iterations - 1) *
                                    KernelSecondsPerIteration(*result.planned.plan, device));
    // A job that ran no stage has measured nothing.
    if (device < std::ssize(result.kernel_seconds))
      entry.set_measured_seconds(result.kernel_seconds[device]);
  }
  return message;
}

std::string_view ReportEntries(const PlannedJob& planned, const Machine& machine, bool detail,
                               int64_t budget, bool batched) {
  if (!detail && std::ssize(planned.plan->report.placement) > kMaxListedNodes) return {};
  EncodedReport& report = *planned.encoded_report;
  std::string& encoded = batched ? report.batched_entries : report.entries;
  if (encoded.empty()) encoded = EncodeEntries(*planned.plan, machine, batched);
  if (!detail && std::ssize(encoded) > budget) return {};
  return encoded;
}

std::vector<int32_t> DevicesOf(const Report::Placement& placement) {
  if (placement.device == kNone) return {};
  std::vector<int32_t> devices = placement.split_over;
  devices.push_back(placement.device);
  std::ranges::sort(devices);
  devices.erase(std::unique(devices.begin(), devices.end()), devices.end());
  return devices;
}

std::string_view ShortName(std::string_view device) {
  return absl::StripPrefix(device, "/device:");
}

std::string DeviceLabel(const DeviceModel& device) {
  return absl::StrCat(ShortName(device.name), device.emulated ? " (emulated)" : "");
}

}  // namespace gpuyard::server
