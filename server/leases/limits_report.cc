#include "server/leases/limits_report.h"

#include <algorithm>

#include "server/leases/lease_limits.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMostUsersReported = 1000;

double InGpus(int64_t millionths) { return static_cast<double>(millionths) / kWholeGpu; }

}  // namespace

LimitsReport ReportLimits(const LeaseEnv& env, const LeaseTable& leases,
                          const LeaseCaller& caller) {
  std::map<std::string, int64_t> held = {{caller.user, 0}};
  for (const auto& [user, limits] : env.limits.users) held[user];
  for (const auto& [user, use] : leases.recent_use().entries()) held[user];
  for (const auto& [number, record] : leases.records()) {
    held[record->lease.owner] += record->granted() ? QuotaGpus(env, *record) : 0;
  }
  LimitsReport report;
  for (const auto& [user, gpus] : held) {
    LimitsReport::Entry& entry = report.users.emplace_back(LimitsReport::Entry{
        .name = user,
        .held_gpus = InGpus(gpus),
        .recent_gpu_hours = leases.recent_use().Of(user, env.processes.WallNow()) / 3600});
    if (const auto length = env.limits.MaxLengthOf(user, env.options))
      entry.max_length = length->most;
    if (caller.is_admin && user == caller.user) continue;
    for (const Limits::Quota& quota : env.limits.QuotasOf(user, env.options)) {
      if (quota.group.empty()) entry.max_gpus = InGpus(quota.gpus);
    }
  }
  std::ranges::stable_sort(report.users, std::greater(), &LimitsReport::Entry::recent_gpu_hours);
  size_t others = 0;
  std::erase_if(report.users, [&](const LimitsReport::Entry& entry) {
    return entry.name != caller.user && ++others >= kMostUsersReported;
  });

  for (const auto& [name, group] : env.limits.groups) {
    LimitsReport::Entry& entry = report.groups.emplace_back(
        LimitsReport::Entry{.name = name, .members = {group.members.begin(), group.members.end()}});
    if (group.gpus.has_value() && group.gpus != UserLimits::kAnyGpus)
      entry.max_gpus = InGpus(*group.gpus);
    if (group.each.max_length != UserLimits::kAnyLength) entry.max_length = group.each.max_length;
    for (const auto& [user, gpus] : held)
      entry.held_gpus += group.members.contains(user) ? InGpus(gpus) : 0;
  }
  return report;
}

}  // namespace gpuyard::server
