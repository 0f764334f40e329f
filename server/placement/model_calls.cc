#include "server/placement/model_calls.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "server/placement/candidates.h"
#include "server/placement/reasons.h"

namespace gpuyard::server {
namespace {

// What a replica gets to work in at least, on a device with plenty.
constexpr int64_t kUsualWorkBytes = int64_t{256} << 20;

void Replace(int32_t group, Constraint constraint, Constraints& constraints) {
  constraints.of_group[group] = static_cast<int32_t>(constraints.all.size());
  constraints.all.push_back(std::move(constraint));
}

}  // namespace

void NarrowForCalls(const Graph& graph, const PlanOptions& options, const Machine& machine,
                    Constraints& constraints) {
  for (size_t i = 0; i < options.calls.size(); ++i) {
    const PlanOptions::Call& call = options.calls[i];
    const int32_t group = graph.nodes[graph.model_calls[i]].group;
    Constraint narrowed = constraints.Of(group);
    const bool free = narrowed.devices.empty();
    const auto cannot_run = [&](int32_t device) { return !call.devices[device].can_run; };
    narrowed.devices = TargetDevices(narrowed, machine);
    if (std::erase_if(narrowed.devices, cannot_run) == 0) continue;
    if (free) narrowed.hint = "/gpu";
    // A pinned call with no device to run it has been refused by now.
    if (narrowed.devices.empty()) {
      for (int32_t cpu = machine.first_cpu(); cpu < std::ssize(machine.devices); ++cpu) {
        narrowed.devices.push_back(cpu);
      }
      narrowed.no_gpu_cause = call.obstacle;
    }
    Replace(group, std::move(narrowed), constraints);
  }
  for (const auto& [group, device] : options.group_devices) {
    Constraint narrowed = constraints.Of(group);
    if (narrowed.devices.size() == 1 || !machine.devices[device].fault.empty()) continue;
    narrowed.devices = {device};
    narrowed.settled = true;
    Replace(group, std::move(narrowed), constraints);
  }
}

void ReserveReplicas(const PlanOptions& options, const Machine& machine, const Situation& situation,
                     Plan& plan) {
  struct Replica {
    int32_t slot = kNone;
    int64_t wanted = 0;
    bool ran_out = false;
  };
  std::map<std::pair<int32_t, int32_t>, Replica> replicas;  // By model and device.
  std::vector<int64_t> new_replicas(plan.memory.size());
  for (Stage& stage : plan.stages) {
    if (stage.call == kNone) continue;
    const Task& task = plan.program->tasks[stage.call];
    const PlanOptions::Call& call = options.calls[task.index];
    const int32_t memory = machine.MemoryOf(stage.device);
    Replica& replica = replicas[{call.model, stage.device}];
    if (replica.slot == kNone) {
      replica.slot = static_cast<int32_t>(plan.slots.size());
      plan.slots.push_back({Slot::Kind::kReserved, memory});
    }
    Slot& slot = plan.slots[stage.replica_slot = replica.slot];
    const int64_t least = call.BytesOn(stage.device);
    if (least == 0) continue;
    if (slot.bytes == 0) ++new_replicas[memory];
    plan.memory[memory] = {plan.memory[memory].bytes + std::max<int64_t>(least - slot.bytes, 0),
                           stage.call};
    slot.bytes = std::max(slot.bytes, least);
    const int64_t work = std::max(std::min(kUsualWorkBytes, machine.capacity[memory] / 8),
                                  plan.program->round->calls.at(task.node).forecast.work_bytes);
    replica.wanted = std::max({replica.wanted, least + work, call.wanted_bytes});
    replica.ran_out = replica.ran_out || call.ran_out;
  }
  for (const auto& [key, replica] : replicas) {
    Slot& slot = plan.slots[replica.slot];
    if (slot.bytes == 0) continue;
    int64_t& total = plan.memory[slot.memory].bytes;
    const int64_t free =
        (AvailableBytes(machine, situation, slot.memory) - total) / new_replicas[slot.memory]--;
    // A guess takes half of what is left, until so little is left that another try would not pay.
    const int64_t most = replica.ran_out && free <= slot.bytes / 4 ? free : free / 2;
    const int64_t more = std::max<int64_t>(std::min(replica.wanted - slot.bytes, most), 0) /
                         kBufferAlignment * kBufferAlignment;
    slot.bytes += more;
    total += more;
  }
}

void ExplainCalls(const Program& program, const Constraints& constraints,
                  const std::string& no_gpu_cause, Report& report) {
  const Graph& graph = *program.graph;
  std::vector<int64_t> members(graph.nodes.size());
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    Report::Placement& placement = report.placement[node];
    if (graph.nodes[node].needed) ++members[graph.nodes[node].group];
    if (placement.device == kNone) continue;
    const Constraint& constraint = constraints.Of(graph.nodes[node].group);
    if (!constraint.moved_cause.empty()) continue;
    if (!constraint.no_gpu_cause.empty()) {
      placement = Reason::NoGpu(constraint.no_gpu_cause).On(placement.device);
    } else if (constraint.settled) {
      placement.rule = "colocated";
      placement.reason = "on the device of the nodes that it is colocated with";
    }
  }
  for (const auto& [node, call] : program.round->calls) {
    const int32_t group = graph.nodes[node].group;
    const Constraint& constraint = constraints.Of(group);
    const std::string& cause = constraint.devices.empty() ? no_gpu_cause : constraint.no_gpu_cause;
    if (cause.empty()) continue;
    const bool heavy = call.forecast.operations >= kHeavyFlops;
    // The number stays out of the warning, since clients show each distinct warning once.
    if (heavy) {
      absl::StrAppendFormat(&report.placement[node].reason, "; about %.1e operations",
                            call.forecast.operations);
    }
    if (!report.fallback_cause.empty()) continue;
    const bool takes_others = members[group] > 1 && !constraint.no_gpu_cause.empty();
    std::string warning = CpuWarning(takes_others ? "colocated work" : "heavy work",
                                     NodesText(graph, node, members[group]), cause);
    if (heavy || takes_others || (call.slow && call.forecast.guessed)) {
      report.fallback_cause = cause;
      report.warnings.push_back(std::move(warning));
    } else if (call.forecast.guessed) {
      report.warning_if_slow = std::move(warning);
    }
  }
  if (!report.fallback_cause.empty()) report.warning_if_slow.clear();
}

}  // namespace gpuyard::server
