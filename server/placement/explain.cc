#include "server/placement/explain.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/text.h"

namespace gpuyard::server {
namespace {

// Work that anyone would want a GPU for: about a product of two 400 by 400 matrices.
constexpr double kHeavyFlops = 1e8;

// Why there is no GPU takes a long sentence, so a large graph's later nodes do not repeat it.
constexpr int kTimesToGiveCause = 100;

struct Reason {
  std::string_view rule;
  std::string text;
};

std::string FinishText(const Decision& decision, const Machine& machine) {
  std::string text = absl::StrCat("finishes first here, at ", SecondsText(decision.finish_seconds));
  if (decision.runner_up == kNone) return text;
  const std::string& other = machine.devices[decision.runner_up].name;
  if (decision.runner_up_seconds == decision.finish_seconds) {
    return absl::StrCat(text, ", level with ", other);
  }
  return absl::StrCat(text, " against ", SecondsText(decision.runner_up_seconds), " on ", other);
}

Reason ReasonFor(const Program& program, const Constraint& constraint, const Decision& decision,
                 const Machine& machine) {
  const auto related = [&] { return Quote(program.NodeOf(decision.related).name); };
  switch (decision.rule) {
    case Decision::Rule::kColocated:
      return {"colocated", absl::StrCat("colocated with ", related())};
    case Decision::Rule::kEarliestFinish:
      return {"earliest_finish", FinishText(decision, machine)};
    case Decision::Rule::kTooSmall:
      return {"too_small", "on the CPU: too small to repay the copy to a GPU"};
    case Decision::Rule::kNoGpu:
      return {"no_gpu", absl::StrCat("on the CPU: no GPU is usable, as ", machine.no_gpu_cause)};
    case Decision::Rule::kWithConsumer:
      return {"with_consumer", absl::StrCat("goes with its consumer ", related())};
    case Decision::Rule::kWhereItIs:
      return {"next_to_data", "stays where its data is"};
    case Decision::Rule::kOnlyCandidate:
      break;
  }
  if (constraint.devices.size() != 1 || !constraint.moved_cause.empty()) {
    return {"only_candidate", "the only usable device of its kind that can hold it"};
  }
  return {"pinned", absl::StrCat("pinned to ", Quote(constraint.hint))};
}

// Of a node's tasks, or of tasks that fusion has tied together, the first one's decision speaks.
const Decision& DecisionFor(const Program& program, const Assignment& assignment, int32_t task) {
  const Decision& own = assignment.decisions[task];
  if (own.rule != Decision::Rule::kColocated) return own;
  const Node& node = program.NodeOf(task);
  const Node& leader = program.NodeOf(own.related);
  return &leader == &node || leader.group != node.group ? assignment.decisions[own.related] : own;
}

// For a node that has no task of its own.
Reason ReasonForPart(const Program& program, const Fate& fate, const Constraint& constraint) {
  const bool merged = fate.kind == Fate::Kind::kMerged;
  std::string text = absl::StrCat(merged ? "a duplicate, computed once in " : "fused into ",
                                  Quote(program.NodeOf(fate.task).name));
  if (constraint.devices.size() != 1) return {merged ? "merged" : "fused", std::move(text)};
  return {"pinned", absl::StrCat("pinned to ", Quote(constraint.hint), "; ", text)};
}

std::string NodesText(const Graph& graph, int32_t first, int64_t count) {
  return absl::StrCat(graph.Describe(first),
                      count > 1 ? absl::StrCat(" and ", count - 1, " more") : "");
}

void WarnOfHeavyCpuWork(const Program& program, const Assignment& assignment,
                        const Machine& machine, const Constraints& constraints, Report& report) {
  if (machine.no_gpu_cause.empty()) return;
  double flops = 0;
  int64_t count = 0;
  const Task* heaviest = nullptr;
  for (const int32_t index : assignment.order) {
    const Task& task = program.tasks[index];
    if (!constraints.Of(task.group).devices.empty()) continue;
    // Moving a byte takes as long as several operations.
    flops += std::max(task.flops, 2 * task.traffic_bytes);
    ++count;
    if (heaviest == nullptr || task.flops > heaviest->flops) heaviest = &task;
  }
  if (flops < kHeavyFlops) return;
  report.warnings.push_back(absl::StrCat("heavy work is placed on the CPU, ",
                                         NodesText(*program.graph, heaviest->node, count),
                                         ": no GPU is usable, as ", machine.no_gpu_cause));
}

bool AllowsTf32(const Kernel& kernel) {
  const auto* product = std::get_if<MatMulKernel>(&kernel);
  const auto* conv = std::get_if<ConvKernel>(&kernel);
  return (product != nullptr && product->allow_tf32) || (conv != nullptr && conv->allow_tf32);
}

void ListShortcuts(const Program& program, const Assignment& assignment, const Machine& machine,
                   Report& report) {
  const Graph& graph = *program.graph;
  if (!program.reordered.empty()) {
    report.shortcuts.push_back(
        absl::StrCat("reordered the products that lead to ",
                     NodesText(graph, program.reordered[0], std::ssize(program.reordered))));
  }
  std::set<int32_t> nodes;
  for (const int32_t task : assignment.order) {
    if (machine.devices[assignment.decisions[task].device].has_tf32 &&
        AllowsTf32(program.tasks[task].kernel)) {
      nodes.insert(program.tasks[task].node);
    }
  }
  if (nodes.empty()) return;
  report.shortcuts.push_back(
      absl::StrCat("allowed TF32 in ", NodesText(graph, *nodes.begin(), std::ssize(nodes))));
}

}  // namespace

void Explain(const Program& program, const Constraints& constraints, const Assignment& assignment,
             const Machine& machine, Report& report) {
  struct Moved {
    int32_t first_node;
    int64_t count = 0;
  };
  std::map<std::string_view, Moved> moved_by_cause;
  const Graph& graph = *program.graph;
  int64_t without_gpu = 0;
  report.placement.reserve(graph.nodes.size());
  for (int32_t i = 0; i < std::ssize(graph.nodes); ++i) {
    const Fate& fate = program.fates[i];
    if (fate.kind == Fate::Kind::kUnused) {
      report.placement.push_back({kNone, "unused", "not run: no output needs it"});
      continue;
    }
    if (fate.kind == Fate::Kind::kFolded) {
      report.placement.push_back(
          {kNone, "folded", "not run: all that is needed of it was known while planning"});
      continue;
    }
    const bool own_task = fate.kind == Fate::Kind::kRun;
    const Decision& decision = DecisionFor(program, assignment, fate.task);
    const Constraint& constraint = constraints.Of(graph.nodes[i].group);
    Reason reason = own_task ? ReasonFor(program, constraint, decision, machine)
                             : ReasonForPart(program, fate, constraint);
    if (reason.rule == "no_gpu" && ++without_gpu > kTimesToGiveCause)
      reason.text = "on the CPU: no GPU is usable";
    if (!constraint.moved_cause.empty()) {
      reason = {"soft_placement",
                absl::StrCat("moved by soft placement, as ", constraint.moved_cause)};
      ++moved_by_cause.try_emplace(constraint.moved_cause, i).first->second.count;
    } else if (constraint.devices.size() > 1) {
      reason.text = absl::StrCat("within ", Quote(constraint.hint), ", ", reason.text);
    }
    report.placement.push_back({decision.device, reason.rule, std::move(reason.text),
                                own_task ? kNone : program.tasks[fate.task].node});
  }
  for (const auto& [cause, moved] : moved_by_cause) {
    report.warnings.push_back(absl::StrCat(
        "soft placement moved ", NodesText(graph, moved.first_node, moved.count), " to ",
        machine.devices[report.placement[moved.first_node].device].is_gpu ? "a GPU" : "the CPU",
        ", as ", cause));
  }
  WarnOfHeavyCpuWork(program, assignment, machine, constraints, report);
  ListShortcuts(program, assignment, machine, report);
}

}  // namespace gpuyard::server
