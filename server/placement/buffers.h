#pragma once

#include "server/placement/draft.h"

namespace gpuyard::server {

// Gives each buffer an address, and fills in the plan's slots, stages, loads, outputs and memory.
// A place is reused only once every step that used it is sure to have ended, on whatever lane.
void AssignBuffers(Draft draft, const PlanOptions& options, const Machine& machine, Plan& plan);

}  // namespace gpuyard::server
