#include "server/leases/lease_limits.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "gpuyard/errors.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

int64_t PartOfCard(const Card& card, int64_t share_bytes) {
  if (share_bytes == 0 || share_bytes >= card.memory_bytes) return kWholeGpu;
  const double part = static_cast<double>(share_bytes) / static_cast<double>(card.memory_bytes);
  return std::max<int64_t>(1, static_cast<int64_t>(part * kWholeGpu));
}

}  // namespace

int64_t QuotaGpus(const LeaseEnv& env, const Demand& demand) {
  int64_t part = 0;
  for (const int card : demand.cards) {
    part = std::max(part, PartOfCard(env.cards[card], demand.share_bytes));
  }
  return part * demand.count;
}

int64_t QuotaGpus(const LeaseEnv& env, const LeaseRecord& record) {
  if (record.queued()) return QuotaGpus(env, record.demand);
  int64_t gpus = 0;
  for (const int card : record.cards) {
    gpus += PartOfCard(env.cards[card], record.lease.wish.memory_bytes);
  }
  return gpus;
}

std::string QuotaHolder(const std::string& user, const Limits::Quota& quota) {
  return quota.group.empty() ? user : absl::StrCat("the group ", quota.group);
}

absl::Status QuotaExceeded(std::string_view message) {
  return MakeError(absl::StatusCode::kResourceExhausted, "QUOTA_EXCEEDED", message,
                   {{"limit", "quota_leased_gpus"}});
}

absl::Status CheckFitsQuotas(const LeaseEnv& env, const std::string& user, const Demand& demand) {
  const int64_t gpus = QuotaGpus(env, demand);
  for (const Limits::Quota& quota : env.limits.QuotasOf(user, env.options)) {
    if (gpus <= quota.gpus) continue;
    return QuotaExceeded(absl::StrCat(
        "the lease asks for ", GpuCountText(gpus), ", but the quota of ", QuotaHolder(user, quota),
        " is ", GpuCountText(quota.gpus), " (", quota.source, "); ask for less, or ask an admin"));
  }
  return absl::OkStatus();
}

absl::Status CheckLeaseLength(const LeaseEnv& env, const std::string& user,
                              Clock::duration length) {
  const std::optional<Limits::Length> limit = env.limits.MaxLengthOf(user, env.options);
  if (!limit.has_value() || length <= limit->most) return absl::OkStatus();
  return MakeError(
      absl::StatusCode::kFailedPrecondition, "LEASE_TOO_LONG",
      absl::StrCat("the lease would last ", LengthText(length), " in all, and this server allows ",
                   LengthText(limit->most), " (", limit->source, "); ask for less"),
      {{"max_seconds", absl::StrCat(ToSeconds(limit->most))}});
}

std::optional<WallTime> PlannedEnd(const LeaseRecord& record, WallTime now) {
  if (record.term_ends.has_value()) return *record.term_ends - record.stop_grace;
  if (!record.lease.time_limit.has_value()) return std::nullopt;
  return EndOf(now, record.lease.time_limit);
}

WallTime LongestEnd(const LeaseEnv& env, const LeaseRecord& record, WallTime now) {
  const std::optional<Limits::Length> limit =
      env.limits.MaxLengthOf(record.lease.owner, env.options);
  return limit.has_value() ? EndOf(record.lease.grant_time.value_or(now), limit->most) : kNever;
}

}  // namespace gpuyard::server
