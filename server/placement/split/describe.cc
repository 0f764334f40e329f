#include "server/placement/split/describe.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

namespace gpuyard::server {
namespace {

std::string_view AxisName(const Task& task, const Division& division) {
  if (division.reduces) return "the axis that it reduces";
  const Cut& cut = division.cut;
  const Shape& shape = task.type.shape;
  if (shape.size() < 2 || cut.inner == shape.back()) return "rows";
  return cut.inner < shape.back() ? "columns" : "batch";
}

// A chain's products take turns to name a device first, so that a log that is read or summed by
// `device` alone still shows all that work on it.
void DescribeChain(const Program& whole, const Chain& chain, std::string_view cause,
                   std::map<int32_t, Report::Placement>& by_task) {
  std::map<int32_t, int64_t> totals;
  for (const Chain::Share& share : chain.shares) totals[share.device] += share.range.size();
  std::vector<int32_t> devices;
  std::vector<int64_t> sizes;
  for (const auto& [device, size] : totals) {
    devices.push_back(device);
    sizes.push_back(size);
  }
  const std::string parts = chain.shares.size() > devices.size()
                                ? absl::StrCat(" in ", chain.shares.size(), " parts")
                                : "";
  for (const auto& [index, division] : chain.members) {
    const Task& task = whole.tasks[index];
    by_task[index] = {
        .device = devices[0],
        .rule = "split",
        .reason = absl::StrCat("split by ", AxisName(task, division), parts, " over ",
                               devices.size(), " devices (", absl::StrJoin(sizes, " + "), " of ",
                               division.cut.length, "): ", cause),
        .split_over = devices};
    if (task.kernel.As<MatMulKernel>() == nullptr) continue;
    std::ranges::rotate(devices, devices.begin() + 1);
    std::ranges::rotate(sizes, sizes.begin() + 1);
  }
}

// These stayed at home, and only their slices went to the parts.
void DescribeSlicedSources(const Program& split, Report& report) {
  std::vector<int32_t> source_of(split.tasks.size(), kNone);
  std::map<int32_t, std::set<int32_t>> readers;
  for (int32_t i = 0; i < std::ssize(split.tasks); ++i) {
    const Task& task = split.tasks[i];
    if (task.kind == Task::Kind::kSource && task.device != kNone) source_of[i] = i;
    for (const int32_t input : task.inputs) {
      if (source_of[input] == kNone) continue;
      if (task.node == split.tasks[input].node) {
        source_of[i] = source_of[input];
      } else {
        readers[source_of[input]].insert(task.device);
      }
    }
  }
  for (const auto& [source, devices] : readers) {
    report.placement[split.tasks[source].node] = {
        .device = *devices.begin(),
        .rule = "split",
        .reason = absl::StrCat("split over ", devices.size(),
                               " devices, each of which gets only the slices that it reads"),
        .split_over = {devices.begin(), devices.end()}};
  }
}

}  // namespace

void DescribeSplit(const Program& whole, const std::vector<Chain>& chains, const Program& split,
                   std::string_view cause, Report& report) {
  std::map<int32_t, Report::Placement> by_task;
  for (const Chain& chain : chains) DescribeChain(whole, chain, cause, by_task);
  for (size_t node = 0; node < whole.fates.size(); ++node) {
    const auto described = by_task.find(whole.fates[node].task);
    if (described == by_task.end()) continue;
    Report::Placement& entry = report.placement[node];
    if (whole.fates[node].kind == Fate::Kind::kRun) {
      entry = described->second;
    } else {
      entry.device = described->second.device;
      entry.split_over = described->second.split_over;
    }
  }
  DescribeSlicedSources(split, report);
}

}  // namespace gpuyard::server
