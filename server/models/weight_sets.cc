#include "server/models/weight_sets.h"

#include "server/models/ways.h"
#include "server/placement/candidates.h"

namespace gpuyard::server {

WeightSet* ChooseWeightSet(Model& model, const Constraint& constraint, const Machine& machine,
                           std::span<const double> backlog, WeightSetUse use) {
  const std::vector<int32_t> targets = TargetDevices(constraint, machine);
  const auto allows = [&](int32_t device) {
    const auto shares_memory = [&](int32_t it) {
      return machine.MemoryOf(it) == machine.MemoryOf(device);
    };
    return constraint.devices.empty() || std::ranges::any_of(targets, shares_memory);
  };
  const auto backlog_of = [&](int32_t device) { return backlog[device]; };
  const auto wait_for = [&](const WeightSet& set) {
    return backlog_of(std::ranges::max(set.devices, {}, backlog_of));
  };
  WeightSet* best = nullptr;
  std::set<int32_t> taken;
  for (WeightSet& set : model.weight_sets) {
    if (set.packed != use.packed || !std::ranges::all_of(set.devices, allows)) continue;
    taken.insert(set.devices.begin(), set.devices.end());
    if (best == nullptr || wait_for(set) < wait_for(*best)) best = &set;
  }
  if (best == nullptr || !use.will_run || best->devices.size() > 1) return best;
  double saved = 0;
  double making = 0;
  for (const int32_t device : targets) {
    const int32_t memory = machine.MemoryOf(device);
    if (taken.contains(device) || memory == kHostMemory ||
        ReachOf(machine.devices[device]) != Reach::kFree) {
      continue;
    }
    saved = std::max(saved, wait_for(*best) - backlog_of(device));
    // The weights are copied on the host first.
    making = 2 * CopySeconds(machine, kHostMemory, memory, model.content->bytes);
  }
  return model.RepaysReplica(saved, making) ? nullptr : best;
}

void AddWeightSet(Model& model, WeightSet set) {
  std::erase_if(model.weight_sets, [&](const WeightSet& it) {
    return it.devices == set.devices && it.packed == set.packed;
  });
  model.weight_sets.push_back(std::move(set));
}

}  // namespace gpuyard::server
