#include "server/placement/explain.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "common/text.h"
#include "server/graph/kernel_work.h"
#include "server/placement/reasons.h"

namespace gpuyard::server {
namespace {

// Who has which GPU takes a long sentence, so a large graph's later nodes do not repeat it.
constexpr int kTimesToGiveCause = 100;

std::string TimeText(double seconds) {
  if (seconds >= 1e-3) return SecondsText(seconds);
  const int64_t tenths = std::llround(seconds * 1e7);
  return absl::StrCat(tenths / 10, ".", tenths % 10, " us");
}

// Writes the sentences for tasks' decisions.
class Narrator {
 public:
  Narrator(const Program& program, const Assignment& assignment, const Machine& machine,
           const Situation& situation)
      : program_(program), assignment_(assignment), machine_(machine), situation_(situation) {
    for (int32_t gpu = 0; gpu < machine.first_cpu(); ++gpu) {
      const DeviceModel& device = machine.devices[gpu];
      if (device.fault.empty() && ReachOf(device) > assignment.reach) taken_.push_back(gpu);
    }
  }

  Reason ReasonFor(const Constraint& constraint, const Decision& decision) {
    switch (decision.rule) {
      case Decision::Rule::kColocated:
        return {"colocated",
                absl::StrCat("colocated with ", Quote(program_.NodeOf(decision.related).name))};
      case Decision::Rule::kEarliestFinish:
        return {"earliest_finish", absl::StrCat("finishes first here, at ", Comparison(decision))};
      case Decision::Rule::kNextToData:
        return {"next_to_data",
                absl::StrCat("next to ", BytesText(decision.bytes),
                             " of its data: finishes first here, at ", Comparison(decision))};
      case Decision::Rule::kBestOverall:
        return ReasonToFinishLater(decision);
      case Decision::Rule::kTooFull:
        return {"memory",
                absl::StrCat("the only device that can hold it: it needs ",
                             Lack(decision.bytes, machine_.MemoryOf(decision.runner_up)))};
      case Decision::Rule::kTooSmall:
        return {
            "too_small",
            absl::StrCat("on the CPU: too small to repay the copy to a GPU; it takes ",
                         TimeText(decision.seconds), " here, and copies there and back would take ",
                         TimeText(decision.runner_up_seconds))};
      case Decision::Rule::kNoGpu:
        if (++causes_given_ > kTimesToGiveCause) return Reason::NoGpu("");
        return Reason::NoGpu(assignment_.no_gpu_cause);
      case Decision::Rule::kWithConsumer:
        return Reason::WithConsumer(program_.NodeOf(decision.related).name);
      case Decision::Rule::kWithWeights:
        return {"next_to_data", "next to its model's weights, which do not move for one job"};
      case Decision::Rule::kWhereItIs:
        return {"next_to_data", "stays where its data is"};
      case Decision::Rule::kOnlyCandidate:
        break;
    }
    if (constraint.devices.size() != 1 || !constraint.moved_cause.empty()) {
      return Reason::OnlyCandidate();
    }
    return Reason::Pinned(constraint.hint);
  }

  // Adds who else has the node's GPU, or the GPUs that were passed over for it.
  void NoteOthers(const Constraint& constraint, int32_t device, std::string& text) {
    const DeviceModel& model = machine_.devices[device];
    const Reach reach = ReachOf(model);
    const bool passed_over = model.is_gpu && constraint.devices.size() != 1 && !taken_.empty();
    if ((reach == Reach::kFree && !passed_over) || ++causes_given_ > kTimesToGiveCause) return;
    if (reach == Reach::kFree) {
      absl::StrAppend(&text, "; passed over others, as ", TakenText(machine_, taken_));
    } else {
      text += SharingNote(machine_, device);
    }
  }

 private:
  std::string Comparison(const Decision& decision) const {
    std::string own = TimeText(decision.seconds);
    if (decision.runner_up == kNone) return own;
    const std::string& other = machine_.devices[decision.runner_up].name;
    const double lead = decision.runner_up_seconds - decision.seconds;
    // Less than that would be written as 0.
    if (std::abs(lead) < 50e-9) return absl::StrCat(own, ", level with ", other);
    const std::string theirs = TimeText(decision.runner_up_seconds);
    if (theirs != own) return absl::StrCat(own, " against ", theirs, " on ", other);
    return absl::StrCat(own, ", ", TimeText(std::abs(lead)), lead > 0 ? " sooner" : " later",
                        " than on ", other);
  }

  std::string Lack(int64_t needed, int32_t memory) const {
    return absl::StrCat(BytesText(needed), " on ", machine_.MemoryName(memory), ", which has ",
                        BytesText(AvailableBytes(machine_, situation_, memory)));
  }

  Reason ReasonToFinishLater(const Decision& decision) const {
    if (const auto& shortage = assignment_.shortage) {
      return {"memory", absl::StrCat("here so that the job fits: finishes at ",
                                     Comparison(decision), ", but the fastest placement needs ",
                                     Lack(shortage->needed_bytes, shortage->memory))};
    }
    return {"best_overall",
            absl::StrCat("here in the best schedule found for the whole job, which ends at ",
                         TimeText(assignment_.finish_seconds), "; by itself it finishes at ",
                         Comparison(decision))};
  }

  const Program& program_;
  const Assignment& assignment_;
  const Machine& machine_;
  const Situation& situation_;
  std::vector<int32_t> taken_;  // The GPUs that were out of reach.
  int64_t causes_given_ = 0;
};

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
  Reason pinned = Reason::Pinned(constraint.hint);
  absl::StrAppend(&pinned.text, "; ", text);
  return pinned;
}

void WarnOfHeavyCpuWork(const Program& program, const Assignment& assignment,
                        const Constraints& constraints, Report& report) {
  if (assignment.no_gpu_cause.empty()) return;
  const UnpinnedWork work = MeasureUnpinnedWork(program, constraints);
  if (!work.heavy) return;
  report.fallback_cause = assignment.no_gpu_cause;
  report.warnings.push_back(CpuWarning(
      "heavy work", NodesText(*program.graph, program.tasks[work.heaviest].node, work.tasks),
      assignment.no_gpu_cause));
}

void ListShortcuts(const Program& program, const Assignment& assignment, const PlanOptions& options,
                   const Machine& machine, Report& report) {
  const Graph& graph = *program.graph;
  if (!program.reordered.empty()) {
    report.shortcuts.push_back(
        absl::StrCat("reordered the products that lead to ",
                     NodesText(graph, program.reordered[0], std::ssize(program.reordered))));
  }
  std::set<int32_t> nodes;
  for (const int32_t task : assignment.order) {
    const Task& it = program.tasks[task];
    if (!machine.devices[assignment.decisions[task].device].has_tf32) continue;
    const bool allowed = it.kind == Task::Kind::kCall
                             ? options.calls[it.index].allow_tf32
                             : it.kernel.get() != nullptr && WorkOf(*it.kernel).allow_tf32;
    if (allowed) nodes.insert(it.node);
  }
  if (nodes.empty()) return;
  report.shortcuts.push_back(
      absl::StrCat("allowed TF32 in ", NodesText(graph, *nodes.begin(), std::ssize(nodes))));
}

}  // namespace

void Explain(const Program& program, const Constraints& constraints, const Assignment& assignment,
             const PlanOptions& options, const Machine& machine, const Situation& situation,
             Report& report) {
  struct MovedNodes {
    int32_t first_node;
    int64_t count = 0;
  };
  std::map<std::string_view, MovedNodes> moved_by_cause;
  const Graph& graph = *program.graph;
  Narrator narrator(program, assignment, machine, situation);
  report.placement.reserve(graph.nodes.size());
  for (int32_t i = 0; i < std::ssize(graph.nodes); ++i) {
    const Fate& fate = program.fates[i];
    if (fate.kind == Fate::Kind::kUnused) {
      report.placement.push_back(Reason::Unused().On(kNone));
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
    Reason reason = own_task ? narrator.ReasonFor(constraint, decision)
                             : ReasonForPart(program, fate, constraint);
    if (!constraint.moved_cause.empty()) {
      reason = Reason::Moved(constraint.moved_cause);
      ++moved_by_cause.try_emplace(constraint.moved_cause, i).first->second.count;
    } else if (constraint.devices.size() > 1) {
      reason.text = absl::StrCat("within ", Quote(constraint.hint), ", ", reason.text);
    }
    if (own_task) narrator.NoteOthers(constraint, decision.device, reason.text);
    report.placement.push_back({decision.device, reason.rule, std::move(reason.text),
                                own_task ? kNone : program.tasks[fate.task].node});
  }
  for (const auto& [cause, moved] : moved_by_cause) {
    report.warnings.push_back(
        MovedWarning(NodesText(graph, moved.first_node, moved.count),
                     machine.devices[report.placement[moved.first_node].device], cause));
  }
  WarnOfHeavyCpuWork(program, assignment, constraints, report);
  ListShortcuts(program, assignment, options, machine, report);
}

}  // namespace gpuyard::server
