// Keeps the weights of a model that runs op by op on the devices where a job put them, so that
// later jobs copy nothing. Use these only from the executor's actions.
#pragma once

#include "server/models/model.h"
#include "server/placement/constraints.h"

namespace gpuyard::server {

struct WeightSetUse {
  bool will_run = false;  // The job is not only being planned.
  bool packed = false;
};

// The set that a job should use, or null if it should make a new one. A job that `will_run` counts
// towards a further replica if it has to wait.
WeightSet* ChooseWeightSet(Model& model, const Constraint& constraint, const Machine& machine,
                           std::span<const double> backlog, WeightSetUse use);

// It replaces any that is on the same devices.
void AddWeightSet(Model& model, WeightSet set);

}  // namespace gpuyard::server
