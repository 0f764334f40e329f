#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/base/executor.h"
#include "server/leases/waste_options.h"

namespace gpuyard::server {

// What admins choose. docs/server.md gives the flags.
struct LeaseOptions {
  std::vector<std::string> jobs_only_gpus;
  std::optional<Clock::duration> max_length;
  std::optional<Clock::duration> reclaim_idle_after;
  WasteOptions waste;
  std::optional<int> quota_gpus;  // That one user holds at once. Admins have no quota.
  Clock::duration booking_notice = std::chrono::days(1);
  Clock::duration use_half_life = std::chrono::days(1);
};

}  // namespace gpuyard::server
