#pragma once

#include <map>
#include <set>

#include "server/base/executor.h"
#include "server/store/database.h"

namespace gpuyard::server {

// The GPU-seconds that each user has leased. They count for half as much after each half-life.
class RecentUse {
 public:
  struct Entry {
    double gpu_seconds = 0;
    WallTime time;  // At which it was that much.
  };
  using Entries = std::map<std::string, Entry>;

  static absl::StatusOr<Entries> Load(Database& database);

  RecentUse(Clock::duration half_life, Entries entries)
      : half_life_(half_life), entries_(std::move(entries)) {}

  const Entries& entries() const { return entries_; }
  double Of(const std::string& user, WallTime now) const;
  void Add(const std::string& user, double gpu_seconds, WallTime now);
  // Forgets the users whose use has faded away.
  void Prune(WallTime now);
  // Appends what stores the changes since the last call.
  void AppendChanges(std::vector<Statement>& statements);

 private:
  const Clock::duration half_life_;
  Entries entries_;
  std::set<std::string> changed_;
};

}  // namespace gpuyard::server
