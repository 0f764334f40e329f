// How much of a card, or of a quota, is in use at each time to come.
#pragma once

#include <map>
#include <optional>

#include "server/base/executor.h"

namespace gpuyard::server {

inline constexpr WallTime kNever = WallTime::max();

// kNever if there is no length, or if the sum is past the end of the clock.
inline WallTime EndOf(WallTime start, std::optional<Clock::duration> length) {
  return length.has_value() && *length < kNever - start ? start + *length : kNever;
}

class Timeline {
 public:
  explicit Timeline(int64_t capacity) : capacity_(capacity) {}

  void Add(WallTime start, WallTime end, int64_t amount);
  // These two give the first such time from `from` on, or kNever.
  WallTime FirstWithRoom(WallTime from, int64_t amount) const { return First(from, amount, true); }
  WallTime FirstWithoutRoom(WallTime from, int64_t amount) const {
    return First(from, amount, false);
  }

 private:
  WallTime First(WallTime from, int64_t amount, bool room) const;

  int64_t capacity_;
  std::map<WallTime, int64_t> used_ = {{WallTime::min(), 0}};  // From each time to the next.
};

}  // namespace gpuyard::server
