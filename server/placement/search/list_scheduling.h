// List scheduling: tasks take turns, and each goes where it would finish soonest. With the order of
// RankOrder() this is HEFT, and with a Lookahead it is PEFT.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "server/placement/search/problem.h"

namespace gpuyard::server::search {

// The tasks by their longest way to go, at average times and over an average link.
std::vector<int32_t> RankOrder(const Problem& problem, Direction direction);

// For each task and device, the least time from that task's end to the end of all that follows
// from it, if nothing waited for a device or a lane.
std::vector<double> Lookahead(const Problem& problem, Direction direction);

// No schedule ends sooner. It takes the forward Lookahead().
double LowerBound(const Problem& problem, std::span<const double> lookahead);

struct ListPass {
  Direction direction = Direction::kForward;
  std::span<const int32_t> order;
  std::span<const double> lookahead;  // May be empty.
  // If not empty: for each task kNowhere, or a device that it takes if it may, and fits.
  std::span<const int32_t> wishes;
};

// Fails if some task finds every device full. The schedule has not been evaluated.
std::optional<Schedule> ListSchedule(const Problem& problem, const ListPass& pass);

}  // namespace gpuyard::server::search
