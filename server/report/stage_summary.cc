#include "server/report/stage_summary.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/text.h"

namespace gpuyard::server {

StageSummary SummarizeStage(const Program& program, const Stage& stage) {
  constexpr size_t kMaxNamedNodes = 8;
  constexpr size_t kMaxTracedNameBytes = 80;
  std::vector<int32_t> nodes;
  int64_t copied_bytes = 0;
  int64_t written_bytes = 0;
  const Task* heaviest = nullptr;
  double most_work = -1;
  for (size_t i = 0; i < stage.steps.size(); ++i) {
    const Task& task = program.tasks[stage.step_tasks[i]];
    const SharedKernel& kernel = stage.steps[i].kernel;
    double work = 0;
    if (const auto* copy = kernel.As<CopyKernel>()) {
      copied_bytes += copy->bytes;
    } else if (kernel.As<DiscardKernel>() == nullptr) {
      written_bytes += task.bytes;
      work = task.flops + task.traffic_bytes;
    }
    if (work > most_work) {
      most_work = work;
      heaviest = &task;
    }
    if (nodes.size() <= kMaxNamedNodes && std::ranges::count(nodes, task.node) == 0)
      nodes.push_back(task.node);
  }
  const auto name_of = [&](int32_t node) {
    return Abbreviate(program.graph->nodes[node].name, kMaxTracedNameBytes);
  };
  std::string name = heaviest == nullptr ? "" : name_of(heaviest->node);
  if (written_bytes == 0 && copied_bytes > 0) name = "copy " + name;
  if (nodes.size() > 1) absl::StrAppend(&name, " +", stage.steps.size() - 1);
  std::vector<std::string> names(nodes.size(), "...");
  for (size_t i = 0; i < std::min(nodes.size(), kMaxNamedNodes); ++i) names[i] = name_of(nodes[i]);
  return {std::move(name), std::move(names), copied_bytes, written_bytes};
}

}  // namespace gpuyard::server
