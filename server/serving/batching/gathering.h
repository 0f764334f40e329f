// Callers who each send their next call as soon as they have an answer would, left alone, settle
// into two half batches that take turns. So once a crowd has been answered, the next batch waits
// briefly for those callers, and stops doing so if they do not come back in time.
#pragma once

#include <cstdint>

#include "server/base/executor.h"

namespace gpuyard::server {

class Gathering {
 public:
  // Starts waiting for that many calls, unless it is not worth it. `saved_seconds` is what one run
  // fewer would save. Returns whether it did, and then Expire must be called at `until()`.
  bool Begin(int64_t wanted_calls, double saved_seconds, Clock::time_point now);
  // Ends the wait if enough calls have come. Returns whether it goes on.
  bool GoesOn(int64_t waiting_calls);
  // Does nothing before `until()`.
  void Expire(int64_t waiting_calls, Clock::time_point now);
  void Stop() { wanted_calls_ = 0; }

  bool active() const { return wanted_calls_ > 0; }
  Clock::time_point until() const { return until_; }

 private:
  int64_t wanted_calls_ = 0;
  Clock::time_point until_;
  // Each wait in vain doubles the number of chances that are let pass.
  int32_t pause_ = 0;
  int32_t chances_to_skip_ = 0;
};

}  // namespace gpuyard::server
