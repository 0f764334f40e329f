#pragma once

#include "server/graph/fusion.h"
#include "server/graph/program.h"

namespace gpuyard::server {

// Appends a task, with its kernel and cost, for each stored expression. Returns each expression's
// task, or kNone.
std::vector<int32_t> MakeTasks(const Expressions& expressions, const Fusion& fusion,
                               bool allow_tf32, std::vector<Task>& tasks);

}  // namespace gpuyard::server
