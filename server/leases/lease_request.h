#pragma once

#include "server/leases/lease.h"

namespace gpuyard::server {

struct LeaseCaller {
  std::string user;
  bool is_admin = false;
  int32_t pid = 0;  // 0 if it is unknown.
};

// leases.proto explains these.
struct LeaseRequest {
  std::string request_id;
  GpuWish wish;
  std::optional<Clock::duration> wait;
  std::optional<ProcessIdentity> holder;
  std::optional<Clock::duration> duration;
  std::string purpose;
  bool replace_finished = false;
  std::string command_line;
  std::vector<std::string> exported_uuids;
  std::optional<Clock::duration> time_limit;
  // For the server's own queue of commands. Among one user's requests that have a rank, the lower
  // goes first. Their places are stored as others are, but their ranks are not, since their maker
  // repeats them after a restart.
  std::optional<std::pair<int64_t, int64_t>> rank;
};

}  // namespace gpuyard::server
