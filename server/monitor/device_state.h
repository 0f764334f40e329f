// What each device is doing, for listings, metrics, usage and findings alike.
#pragma once

#include <array>

#include "server/jobs/scheduler.h"
#include "server/leases/lease.h"
#include "server/leases/readings.h"

namespace gpuyard::server {

// The parts of the server that status is drawn from. Use it only from the executor's actions.
struct StatusSources {
  Pool& pool;
  Scheduler& scheduler;
  Readings& readings;
  LeaseView& leases;

  const DeviceInfo& device(int32_t index) const { return pool.inventory().devices[index]; }
  int32_t device_count() const { return static_cast<int32_t>(pool.inventory().devices.size()); }
  int32_t gpu_count() const { return scheduler.machine().first_cpu(); }
  // One device for each physical GPU or MIG instance: its first part, if it is split.
  std::vector<int32_t> Cards() const;
  // For one of those. A card's instances all show its sensors, which should be counted once.
  bool IsFirstOnItsCard(int32_t gpu) const;
};

struct DeviceState {
  // A device is in the first of these that applies.
  enum Kind : uint8_t { kFaulty, kDraining, kLeased, kOccupied, kBusy, kIdle };
  static constexpr std::array kNames = {"faulty", "draining", "leased", "occupied", "busy", "idle"};

  Kind kind = kIdle;
  std::string cause;
};

DeviceState StateOf(const StatusSources& sources, int32_t device);

// The programs that compute on a GPU with no lease.
std::vector<GpuProcess> UnleasedProcesses(const StatusSources& sources, int32_t gpu);

}  // namespace gpuyard::server
