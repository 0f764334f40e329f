// The limits of users and groups, which admins write in the file `limits` (docs/sharing.md).
#pragma once

#include <absl/status/statusor.h>

#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/leases/lease_options.h"

namespace gpuyard::server {

// What one user may have. A limit that is not set falls back to the next more general one.
struct UserLimits {
  static constexpr int64_t kAnyGpus = std::numeric_limits<int64_t>::max();
  static constexpr Clock::duration kAnyLength = Clock::duration::max();

  bool operator==(const UserLimits&) const = default;

  std::optional<int64_t> gpus;  // In millionths.
  std::optional<Clock::duration> max_length;
};

struct GroupLimits {
  bool operator==(const GroupLimits&) const = default;

  std::set<std::string> members;
  std::optional<int64_t> gpus;  // For all its members together.
  UserLimits each;
};

struct Limits {
  struct Quota {
    std::string group;  // Empty for the user's own.
    int64_t gpus = 0;
    std::string_view source;
  };

  struct Length {
    Clock::duration most;
    std::string_view source;
  };

  bool operator==(const Limits&) const = default;

  // The user's own comes first. `options` has the server's flags, which the file overrides.
  std::vector<Quota> QuotasOf(const std::string& user, const LeaseOptions& options) const;
  std::optional<Length> MaxLengthOf(const std::string& user, const LeaseOptions& options) const;
  bool IsMember(const std::string& user, const std::string& group) const;

  UserLimits defaults;
  std::map<std::string, UserLimits> users;
  std::map<std::string, GroupLimits> groups;
};

// An error names the line.
absl::StatusOr<Limits> ParseLimits(std::string_view text);

}  // namespace gpuyard::server
