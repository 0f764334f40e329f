#include "server/placement/search/problem.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace gpuyard::server::search {

Problem::Problem(int32_t device_count)
    : devices(device_count), ready(devices), caps(devices, kNever), links(Cell(devices, 0)) {}

void Problem::Reserve(size_t task_count) {
  seconds.reserve(task_count * devices);
  weights.reserve(task_count);
  is_marker.reserve(task_count);
  next_in_group.reserve(task_count);
  inputs.first.reserve(task_count + 1);
  inputs.all.reserve(2 * task_count);
}

int32_t Problem::AddTask(std::span<const double> seconds_on, double weight) {
  const int32_t task = tasks();
  seconds.insert(seconds.end(), seconds_on.begin(), seconds_on.end());
  weights.push_back(weight);
  is_marker.push_back(0);
  next_in_group.push_back(task);
  inputs.first.push_back(inputs.first.back());
  return task;
}

int32_t Problem::AddMarker(int32_t device) {
  const int32_t marker = AddTask({});
  is_marker[marker] = 1;
  seconds.resize(seconds.size() + devices, kNever);
  seconds[Cell(marker, device)] = 0;
  return marker;
}

int32_t Problem::AddMarkerBeside(int32_t task) {
  const int32_t marker = AddMarker(0);
  for (int32_t device = 0; device < devices; ++device) {
    seconds[Cell(marker, device)] = Allows(task, device) ? 0 : kNever;
  }
  Colocate(marker, task);
  return marker;
}

void Problem::AddInput(int32_t producer, double bytes) {
  inputs.all.push_back({producer, bytes});
  ++inputs.first.back();
}

void Problem::Colocate(int32_t task, int32_t member) {
  next_in_group[task] = std::exchange(next_in_group[member], task);
}

void Problem::Seal() {
  readers.first.assign(inputs.first.size(), 0);
  for (const Edge& edge : inputs.all) ++readers.first[edge.task];
  std::partial_sum(readers.first.begin(), readers.first.end(), readers.first.begin());
  readers.all.resize(inputs.all.size());
  only_device.resize(tasks());
  for (int32_t task = tasks(); task-- > 0;) {
    for (const auto& [producer, bytes] : inputs[task]) {
      readers.all[--readers.first[producer]] = {task, bytes};
    }
    int32_t allowed = 0;
    for (int32_t device = 0; device < devices; ++device) {
      if (!Allows(task, device)) continue;
      only_device[task] = ++allowed == 1 ? device : kNowhere;
      if (!is_marker[task]) shortest = std::min(shortest, Seconds(task, device));
    }
    if (allowed > 1) ++free_tasks;
  }
  preference.resize(devices);
  std::iota(preference.begin(), preference.end(), 0);
  std::ranges::sort(preference, {},
                    [&](int32_t device) { return std::pair(ready[device], device); });
}

std::vector<double> Loads(const Problem& problem, std::span<const int32_t> devices) {
  std::vector<double> loads(problem.devices);
  for (int32_t task = 0; task < problem.tasks(); ++task) {
    if (devices[task] != kNowhere) loads[devices[task]] += problem.weights[task];
  }
  return loads;
}

bool WithinCaps(const Problem& problem, std::span<const int32_t> devices) {
  return std::ranges::equal(Loads(problem, devices), problem.caps, std::less_equal());
}

}  // namespace gpuyard::server::search
