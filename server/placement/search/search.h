// Finds a short schedule: the best of several fast heuristics, refined for as long as that pays.
// Without a clock it is a pure function.
#pragma once

#include <functional>
#include <optional>

#include "server/placement/search/problem.h"

namespace gpuyard::server::search {

// HEFT and one device are always tried. The rest gets 2% of the predicted run time, and this.
struct Effort {
  double refine_seconds = 0;
  // For the benchmark, which gives a budget in real time: the seconds since the search began.
  std::function<double()> clock;
};

// Fails only if it finds no placement within the caps.
std::optional<Schedule> Search(const Problem& problem, const Effort& effort);

}  // namespace gpuyard::server::search
