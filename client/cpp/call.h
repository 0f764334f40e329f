#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <future>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string_view>
#include <thread>

#include "gpuyard/call_options.h"

namespace gpuyard::internal {

using Clock = std::chrono::steady_clock;

// The moment `delay` from now, without overflow.
Clock::time_point After(Seconds delay);

// How long a call that has timed out may still wait to give back what it took.
inline constexpr Seconds kPartingTime(0.25);

// Makes a timeout say what the call was waiting for, unless it already does. Any other status
// stays as it is.
absl::Status WaitingFor(absl::Status status, std::string_view what);

// The deadline and the stop request that bound one public call, through all its steps.
class Call {
 public:
  Call() = default;
  Call(std::optional<Seconds> timeout, std::stop_token stop);
  // `options` is CallOptions, or any other options with its two members.
  template <typename Options>
    requires requires(Options options) { options.stop.stop_requested(); }
  explicit Call(const Options& options) : Call(options.timeout, options.stop) {}

  const std::optional<Clock::time_point>& deadline() const { return deadline_; }
  Seconds timeout() const { return timeout_.value_or(Seconds(0)); }
  // Infinite if there is no deadline.
  Seconds remaining() const;
  const std::stop_token& stop() const { return stop_; }
  bool is_bounded() const { return deadline_.has_value() || stop_.stop_possible(); }

  // The same call, for a caller that has another server to turn to if this one is away.
  Call WithoutRetries() const;
  // The same call, but ending after `limit` if that is sooner.
  Call Within(Seconds limit) const;
  // The same call, with `grace` more for a server that ends it at the deadline to say why.
  Call WithGrace(Seconds grace) const;
  // The same call, for which the server is to give its caller only a viewer's rights.
  Call AsViewer() const;
  bool retries() const { return retries_; }
  bool as_viewer() const { return as_viewer_; }

  // CANCELLED or DEADLINE_EXCEEDED once the call must end.
  absl::Status Check() const;
  absl::Status TimedOut() const;

  // These wait no longer than the call lasts. `what` is as for WaitingFor.
  absl::Status Sleep(Seconds delay, std::string_view what) const;
  absl::StatusOr<std::unique_lock<std::timed_mutex>> Lock(std::timed_mutex& mutex,
                                                          std::string_view what) const;
  // For work that cannot be interrupted, such as asking a name server. It may outlive the call, so
  // it must own all that it uses.
  template <typename Work, typename Outcome = std::invoke_result_t<Work>>
  absl::StatusOr<Outcome> Await(Work work, std::string_view what) const {
    std::packaged_task<Outcome()> task(std::move(work));
    std::future<Outcome> outcome = task.get_future();
    std::thread thread(std::move(task));
    while (outcome.wait_for(kCheckInterval) != std::future_status::ready) {
      if (absl::Status status = Check(); !status.ok()) {
        thread.detach();
        return WaitingFor(std::move(status), what);
      }
    }
    thread.join();
    return absl::StatusOr<Outcome>(std::in_place, outcome.get());
  }

  // How often a wait that cannot be woken looks at Check.
  static constexpr std::chrono::milliseconds kCheckInterval{20};

 private:
  std::optional<Seconds> timeout_;
  std::optional<Clock::time_point> deadline_;
  std::stop_token stop_;
  bool retries_ = true;
  bool as_viewer_ = false;
};

}  // namespace gpuyard::internal
