// Orders and placements for when memory is short.
#pragma once

#include <optional>
#include <vector>

#include "server/placement/search/problem.h"

namespace gpuyard::server::search {

// An order that keeps few bytes alive at once: it finishes one branch before it starts another.
std::vector<int32_t> LeanOrder(const Problem& problem);

// Cuts the lean order into runs, at most one for each capped device and any number for the best
// uncapped one, so that the work and the copies across the cuts take least time. Fails if the runs
// cannot hold everything.
std::optional<Schedule> ContiguousSplit(const Problem& problem);

// Cuts the lean order into a run for each of these devices, with equal shares of the time or else
// of the weight. A stream of such jobs keeps them all busy.
enum class Balance : uint8_t { kTime, kWeight };
std::optional<Schedule> Pipeline(const Problem& problem, std::span<const int32_t> devices,
                                 Balance balance);

// Looks only for a fit: the heaviest task first, each on the fullest device that has room.
std::optional<Schedule> Pack(const Problem& problem);

}  // namespace gpuyard::server::search
