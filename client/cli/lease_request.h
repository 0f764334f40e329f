// What `lease run`, `lease acquire` and `free-gpu` share: their flags, and the wait for a grant.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "client/cli/command_line.h"
#include "client/cli/session.h"

namespace gpuyard::cli {

inline constexpr const char* kLeaseIdVariable = "GPUYARD_LEASE_ID";
inline constexpr const char* kLeaseKeyVariable = "GPUYARD_LEASE_KEY";

struct WishFlags {
  std::optional<int64_t> count;
  std::optional<int64_t> min_memory;
  std::string model;
  std::vector<std::string> devices;
  std::optional<int64_t> memory;
  bool no_wait = false;
  std::string purpose;
  bool numbers = false;
};

// The flags that say which GPUs to lease.
void AddGpuFlags(Command command, WishFlags& flags);
void AddNumbersFlag(Command command, bool& numbers);
// All of the above, and those for a caller that waits.
void AddWishFlags(Command command, WishFlags& flags);
GpuWish WishOf(const WishFlags& flags);
std::string PurposeOf(const WishFlags& flags);

// Such as "2027-03-05 14:00 CET", in local time.
std::string LocalTimeText(LeaseInfo::Time time);

struct Granted {
  Session session;
  Lease lease;
};

// Adds the flags to `options`, connects, and waits for the grant, telling the user how it stands.
absl::StatusOr<Granted> WaitForLease(const CommonFlags& common, const WishFlags& flags,
                                     LeaseOptions options);

// For a command whose effect would end with its private server.
absl::Status RefuseLocal(const CommonFlags& common, std::string_view command);

// `--key`, or else $GPUYARD_LEASE_KEY.
std::string LeaseKey(const std::string& flag);

}  // namespace gpuyard::cli
