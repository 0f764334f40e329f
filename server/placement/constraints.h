// Turns hints and colocation into the devices that each node may use.
#pragma once

#include <string>
#include <vector>

#include "server/placement/plan.h"

namespace gpuyard::server {

struct Constraint {
  // The devices allowed, all usable and in order. Empty if the scheduler is free to choose.
  std::vector<int32_t> devices;
  std::string hint;
  // Why soft placement set the hint aside, if it did.
  std::string moved_cause;
};

struct Constraints {
  // The first is the free one.
  std::vector<Constraint> all;
  // By a node's `group`.
  std::vector<int32_t> of_group;

  const Constraint& Of(int32_t group) const { return all[of_group[group]]; }
};

// Who has these devices, such as "GPU:0 is leased to ann, GPU:1 is in use by python (pid 71, bob)".
std::string TakenText(const Machine& machine, const std::vector<int32_t>& devices);

// Fails, naming a node, if a pin cannot be kept.
absl::StatusOr<Constraints> ResolveConstraints(const Graph& graph, const PlanOptions& options,
                                               const Machine& machine);

}  // namespace gpuyard::server
