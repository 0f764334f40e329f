#include "server/leases/lease_limits.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "gpuyard/errors.h"
#include "server/leases/wording.h"

namespace gpuyard::server {

absl::Status CheckLeaseQuota(const LeaseOptions& options, const LeaseTable& leases,
                             const LeaseRecord& request, std::span<LeaseRecord* const> ignored) {
  if (!options.quota_gpus.has_value()) return absl::OkStatus();
  const std::string& user = request.lease.owner;
  int gpus = 0;
  for (const auto& [number, record] : leases.records()) {
    if (record->lease.owner != user || record.get() == &request) continue;
    if (std::ranges::count(ignored, record.get()) == 0) gpus += record->lease.wish.count;
  }
  if (gpus + request.demand.count <= *options.quota_gpus) return absl::OkStatus();
  return MakeError(absl::StatusCode::kResourceExhausted, "QUOTA_EXCEEDED",
                   absl::StrCat(user, " holds or waits for ", gpus, " GPUs, and ",
                                request.demand.count, " more would pass the quota of ",
                                *options.quota_gpus, " (--quota-leased-gpus); release some"),
                   {{"limit", "quota_leased_gpus"}});
}

absl::Status CheckLeaseLength(const LeaseOptions& options, Clock::duration length) {
  if (!options.max_length.has_value() || length <= *options.max_length) return absl::OkStatus();
  return MakeError(
      absl::StatusCode::kFailedPrecondition, "LEASE_TOO_LONG",
      absl::StrCat("the lease would last ", LengthText(length), " in all, and this server allows ",
                   LengthText(*options.max_length), " (--max-lease); ask for less"),
      {{"max_seconds", absl::StrCat(ToSeconds(*options.max_length))}});
}

void UpdateExpiry(const LeaseOptions& options, LeaseRecord& record) {
  record.lease.expire_time = record.term_ends;
  if (!options.max_length.has_value()) return;
  const WallTime cap = *record.lease.grant_time + *options.max_length;
  record.lease.expire_time = std::min(cap, record.term_ends.value_or(cap));
}

}  // namespace gpuyard::server
