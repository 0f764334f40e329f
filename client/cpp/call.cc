#include "client/cpp/call.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <limits>
#include <thread>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {

Clock::time_point After(Seconds delay) {
  constexpr Seconds kLongest = std::chrono::years(50);
  const Seconds bounded = delay.count() > 0 ? std::min(delay, kLongest) : Seconds(0);
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(bounded);
}

absl::Status WaitingFor(absl::Status status, std::string_view what) {
  if (!absl::IsDeadlineExceeded(status) || ErrorReason(status) != "TIMEOUT" ||
      !ErrorFields(status).empty()) {
    return status;
  }
  return MakeError(status.code(), "TIMEOUT",
                   absl::StrCat(status.message(), " while waiting for ", what),
                   {{"waiting_for", std::string(what)}});
}

Call::Call(std::optional<Seconds> timeout, std::stop_token stop)
    : timeout_(timeout), stop_(std::move(stop)) {
  if (timeout) deadline_ = After(*timeout);
}

Seconds Call::remaining() const {
  if (!deadline_) return Seconds(std::numeric_limits<double>::infinity());
  return std::max(Seconds(0), Seconds(*deadline_ - Clock::now()));
}

Call Call::WithoutRetries() const {
  Call call = *this;
  call.retries_ = false;
  return call;
}

Call Call::AsViewer() const {
  Call call = *this;
  call.as_viewer_ = true;
  return call;
}

Call Call::Within(Seconds limit) const {
  Call call = *this;
  if (const Clock::time_point end = After(limit); !deadline_ || end < *deadline_) {
    call.timeout_ = limit;
    call.deadline_ = end;
  }
  return call;
}

Call Call::WithGrace(Seconds grace) const {
  Call call = *this;
  if (deadline_) call.deadline_ = *deadline_ + std::chrono::duration_cast<Clock::duration>(grace);
  return call;
}

absl::Status Call::Check() const {
  if (stop_.stop_requested()) return absl::CancelledError("the call was cancelled");
  if (deadline_ && Clock::now() >= *deadline_) return TimedOut();
  return absl::OkStatus();
}

absl::Status Call::TimedOut() const {
  return MakeError(absl::StatusCode::kDeadlineExceeded, "TIMEOUT",
                   absl::StrCat("the call passed its timeout of ", SecondsText(timeout().count())));
}

absl::Status Call::Sleep(Seconds delay, std::string_view what) const {
  const Clock::time_point end = After(delay);
  while (Clock::now() < end) {
    RETURN_IF_ERROR(WaitingFor(Check(), what));
    std::this_thread::sleep_until(std::min(end, Clock::now() + kCheckInterval));
  }
  return WaitingFor(Check(), what);
}

absl::StatusOr<std::unique_lock<std::timed_mutex>> Call::Lock(std::timed_mutex& mutex,
                                                              std::string_view what) const {
  std::unique_lock lock(mutex, std::defer_lock);
  while (!lock.try_lock_for(kCheckInterval)) RETURN_IF_ERROR(WaitingFor(Check(), what));
  return lock;
}

}  // namespace gpuyard::internal
