#include "server/api/health.h"

namespace gpuyard::server {

std::vector<std::pair<std::string, bool>> CheckHealth(const Parts& parts) {
  const bool open = !parts.registry.closed();
  std::vector<std::pair<std::string, bool>> health;
  bool any_gpu = false;
  const StatusSources& sources = parts.monitor.sources;
  for (int32_t device = 0; device < sources.device_count(); ++device) {
    const DeviceState::Kind state = StateOf(sources, device).kind;
    const bool works = open && state != DeviceState::kFaulty && state != DeviceState::kDraining;
    health.emplace_back(sources.device(device).name, works);
    any_gpu = any_gpu || (works && sources.device(device).is_gpu);
  }
  const bool can_store = parts.database.writable();
  health.insert(
      health.end(),
      {{"", open},
       {"gpu", any_gpu},
       {"gpuyard.v1.DetachedJobService", open && can_store && parts.stored_jobs.has_room()},
       {"gpuyard.v1.DeviceService", true},
       {"gpuyard.v1.JobService", open},
       {"gpuyard.v1.LeaseService", open && can_store && parts.leases.CanGrant()},
       {"gpuyard.v1.ModelService", open},
       {"gpuyard.v1.StatusService", true},
       {"gpuyard.v1.TensorService", open}});
  return health;
}

}  // namespace gpuyard::server
