#include "server/leases/timeline.h"

namespace gpuyard::server {

void Timeline::Add(WallTime start, WallTime end, int64_t amount) {
  if (start >= end) return;
  const auto split_at = [this](WallTime time) {
    return used_.try_emplace(time, std::prev(used_.upper_bound(time))->second).first;
  };
  const auto last = split_at(end);
  for (auto step = split_at(start); step != last; ++step) step->second += amount;
}

WallTime Timeline::First(WallTime from, int64_t amount, bool room) const {
  for (auto step = std::prev(used_.upper_bound(from)); step != used_.end(); ++step) {
    if ((step->second + amount <= capacity_) == room) return std::max(from, step->first);
  }
  return kNever;
}

}  // namespace gpuyard::server
