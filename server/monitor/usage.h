#pragma once

#include <map>

#include "server/monitor/device_state.h"
#include "server/store/store.h"

namespace gpuyard::server {

struct GpuSeconds {
  double jobs = 0;
  double leased = 0;
  double unleased = 0;
};

// Counts each user's GPU time, and stores it by the hour. Use it only from the executor's actions.
class UsageMeter {
 public:
  // The heaviest user comes first.
  using Totals = std::vector<std::pair<std::string, GpuSeconds>>;

  UsageMeter(const StatusSources& sources, Store& store);

  // Begins to follow the leases and the readings.
  void Start();
  void AddJob(const JobRecord& job);
  // Counts up to now, and stores what has been counted.
  void Flush();
  // Without a period, all that is stored.
  void Read(std::optional<Clock::duration> period,
            absl::AnyInvocable<void(absl::StatusOr<Totals>)> on_read);

 private:
  void CountToNow();
  void CountLease(const Lease& lease, WallTime now);

  const StatusSources& sources_;
  Store& store_;
  std::map<std::string, GpuSeconds> unstored_;
  WallTime counted_until_;
  WallTime stored_until_;
};

}  // namespace gpuyard::server
