// What keeps one caller, or all of them, from taking more of the server than it has.
#pragma once

#include <absl/strings/str_cat.h>

#include <optional>

#include "gpuyard/errors.h"
#include "server/base/executor.h"

namespace gpuyard::server {

// docs/limits.md gives the flags. Admins have no quotas.
struct LimitOptions {
  int max_jobs = 10'000;
  int max_streams = 10'000;
  int64_t request_memory = int64_t{2} << 30;
  int64_t report_memory = int64_t{64} << 20;
  Clock::duration stall_timeout = std::chrono::minutes(2);
  int quota_jobs = 5'000;
  std::optional<int64_t> quota_resident;
};

// A smaller request is not counted against `request_memory`, since `max_jobs` bounds those.
inline constexpr int64_t kLeastCountedRequestBytes = 32 << 10;

inline absl::Status TryLater(const char* reason, const char* limit, std::string_view cause) {
  return MakeError(absl::StatusCode::kResourceExhausted, reason,
                   absl::StrCat(cause, "; try again in a second"),
                   {{"limit", limit}, {"retry_after_seconds", "1"}});
}

}  // namespace gpuyard::server
