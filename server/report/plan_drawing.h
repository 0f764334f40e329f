#pragma once

#include <string>

#include "server/jobs/request.h"

namespace gpuyard::server {

// The graph in Graphviz's DOT language, coloured by device. Without `detail`, one that is too large
// to lay out is drawn as a box for each device. Call it from the executor's actions.
std::string DrawPlan(const PlannedJob& planned, const Machine& machine, bool detail);

}  // namespace gpuyard::server
