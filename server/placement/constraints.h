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
  // Why only CPUs are allowed though nothing asked for one, if that is so.
  std::string no_gpu_cause;
  bool settled = false;  // Its one device is where an earlier round put the group.
};

struct Constraints {
  // The first is the free one.
  std::vector<Constraint> all;
  // By a node's `group`.
  std::vector<int32_t> of_group;

  const Constraint& Of(int32_t group) const { return all[of_group[group]]; }
};

// Those that a node may use. With no hint they are the working GPUs, or else the CPUs.
std::vector<int32_t> TargetDevices(const Constraint& constraint, const Machine& machine);

// Who has these devices, such as "GPU:0 is leased to ann, GPU:1 is in use by python (pid 71, bob)".
std::string TakenText(const Machine& machine, const std::vector<int32_t>& devices);

// Fails, naming a node, if a pin cannot be kept.
absl::StatusOr<Constraints> ResolveConstraints(const Graph& graph, const PlanOptions& options,
                                               const Machine& machine);

}  // namespace gpuyard::server
