#pragma once

#include <map>

#include "server/monitor/device_state.h"
#include "server/store/store.h"

namespace gpuyard::server {

struct GpuSeconds {
  double total() const { return jobs + leased + unleased; }

  double jobs = 0;
  double leased = 0;
  double unleased = 0;
  // Parts of `leased`. For the rest of it, the load was unknown.
  double used = 0;
  double idle = 0;
  // The part of the total for which the power was known, and the energy of that part.
  double metered = 0;
  double joules = 0;
};

// Counts each user's GPU time, and stores it by the hour. Use it only from the executor's actions.
class UsageMeter {
 public:
  // The heaviest user comes first.
  using Totals = std::vector<std::pair<std::string, GpuSeconds>>;

  // Both times are rounded down to an hour, but an end within the present hour stands for now.
  struct Range {
    std::optional<WallTime> start;
    std::optional<WallTime> end;
  };

  UsageMeter(const StatusSources& sources, Store& store);

  // Begins to follow the leases and the readings.
  void Start();
  void AddJob(const JobRecord& job);
  // Counts up to now, and stores what has been counted.
  void Flush();
  void Read(const Range& range, absl::AnyInvocable<void(absl::StatusOr<Totals>)> on_read);

 private:
  void CountToNow();
  void CountLease(const Lease& lease, WallTime now);
  void CountUnleased(int32_t gpu, double seconds);
  double PartOf(const Lease& lease, int32_t gpu) const;
  std::optional<bool> IsUsed(const Lease& lease, int32_t gpu) const;
  std::optional<double> WattsOf(int32_t gpu) const;

  const StatusSources& sources_;
  Store& store_;
  std::map<std::string, GpuSeconds> unstored_;
  WallTime counted_until_;
  WallTime stored_until_;
};

}  // namespace gpuyard::server
