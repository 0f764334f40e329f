#include "server/leases/recent_use.h"

#include <cmath>

#include "common/status_macros.h"

namespace gpuyard::server {

constexpr double kNegligibleGpuSeconds = 0.01;

absl::StatusOr<RecentUse::Entries> RecentUse::Load(Database& database) {
  ASSIGN_OR_RETURN(const std::vector<Row> rows,
                   database.Query({"SELECT user, gpu_seconds, time FROM recent_use"}));
  Entries entries;
  for (const Row& row : rows)
    entries[row.Text(0)] = {row.Real(1), row.Time(2).value_or(WallTime())};
  return entries;
}

double RecentUse::Of(const std::string& user, WallTime now) const {
  const auto found = entries_.find(user);
  if (found == entries_.end()) return 0;
  // The clock may have been set back.
  const double age = std::max(0.0, ToSeconds(now - found->second.time));
  return found->second.gpu_seconds * std::exp2(-age / ToSeconds(half_life_));
}

void RecentUse::Add(const std::string& user, double gpu_seconds, WallTime now) {
  entries_[user] = {Of(user, now) + gpu_seconds, now};
  changed_.insert(user);
}

void RecentUse::Prune(WallTime now) {
  std::erase_if(entries_, [&](const Entries::value_type& entry) {
    if (Of(entry.first, now) >= kNegligibleGpuSeconds) return false;
    changed_.insert(entry.first);
    return true;
  });
}

void RecentUse::AppendChanges(std::vector<Statement>& statements) {
  for (const std::string& user : std::exchange(changed_, {})) {
    const auto found = entries_.find(user);
    if (found == entries_.end()) {
      statements.push_back({"DELETE FROM recent_use WHERE user = ?", {user}});
    } else {
      statements.push_back({"REPLACE INTO recent_use VALUES (?, ?, ?)",
                            {user, found->second.gpu_seconds, TimeValue(found->second.time)}});
    }
  }
}

}  // namespace gpuyard::server
