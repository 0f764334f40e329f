#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <mutex>
#include <optional>
#include <stop_token>

#include "gpuyard/call_options.h"

namespace gpuyard::internal {

using Clock = std::chrono::steady_clock;

// The moment `delay` from now, without overflow.
Clock::time_point After(Seconds delay);

// The deadline and the stop request that bound one public call, through all its steps.
class Call {
 public:
  Call(std::optional<Seconds> timeout, std::stop_token stop);
  explicit Call(const CallOptions& options) : Call(options.timeout, options.stop) {}

  const std::optional<Clock::time_point>& deadline() const { return deadline_; }
  Seconds timeout() const { return timeout_.value_or(Seconds(0)); }
  const std::stop_token& stop() const { return stop_; }

  // The same call, for a caller that has another server to turn to if this one is away.
  Call WithoutRetries() const;
  // The same call, but ending after `limit` if that is sooner.
  Call Within(Seconds limit) const;
  bool retries() const { return retries_; }

  // CANCELLED or DEADLINE_EXCEEDED once the call must end.
  absl::Status Check() const;
  absl::Status TimedOut() const;

  // These wait no longer than the call lasts.
  absl::Status Sleep(Seconds delay) const;
  absl::StatusOr<std::unique_lock<std::timed_mutex>> Lock(std::timed_mutex& mutex) const;

  // How often a wait that cannot be woken looks at Check.
  static constexpr std::chrono::milliseconds kCheckInterval{20};

 private:
  std::optional<Seconds> timeout_;
  std::optional<Clock::time_point> deadline_;
  std::stop_token stop_;
  bool retries_ = true;
};

}  // namespace gpuyard::internal
