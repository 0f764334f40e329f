#pragma once

#include <absl/functional/any_invocable.h>

#include <chrono>

namespace gpuyard::server {

using Clock = std::chrono::steady_clock;
using WallTime = std::chrono::system_clock::time_point;
using Action = absl::AnyInvocable<void()>;

inline double ToSeconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

inline Clock::duration FromSeconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

// Runs the scheduler's actions one at a time, in order, so that the queue and the ledger need no
// locks. It is also their only clock, which lets tests replace time. Thread-safe.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual Clock::time_point Now() const = 0;

  // The action may run on the calling thread before this returns, so hold no lock that it takes.
  // One that is posted from another action always runs after that has ended.
  virtual void Post(Action action) = 0;
  virtual void PostAfter(Clock::duration delay, Action action) = 0;

  // Runs slow work elsewhere. It must Post whatever touches the scheduler.
  virtual void Offload(Action work) = 0;
};

}  // namespace gpuyard::server
