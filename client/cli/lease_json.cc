#include "client/cli/lease_json.h"

#include "client/cli/json.h"

namespace gpuyard::cli {
namespace {

Json LeaseObject(const LeaseInfo& lease) {
  Json gpus = Json::array();
  for (const LeasedGpu& gpu : lease.gpus) {
    gpus.push_back({{"name", gpu.name}, {"uuid", gpu.uuid}, {"model", gpu.model}});
  }
  Json notices = Json::array();
  for (const LeaseNotice& notice : lease.notices) {
    notices.push_back({{"kind", notice.kind}, {"message", notice.message}});
  }
  const GpuWish& wish = lease.wish;
  return {{"id", lease.id},
          {"state", lease.state},
          {"state_cause", lease.state_cause},
          {"owner", lease.owner},
          {"purpose", lease.purpose},
          {"wish",
           {{"count", wish.count},
            {"min_memory_bytes", wish.min_memory_bytes},
            {"model", wish.model},
            {"devices", wish.devices},
            {"memory_bytes", wish.memory_bytes}}},
          {"gpus", std::move(gpus)},
          {"queue_position", lease.queue_position},
          {"holder_pid", lease.holder_pid},
          {"create_time", TimeJson(lease.create_time)},
          {"grant_time", lease.grant_time ? TimeJson(*lease.grant_time) : Json()},
          {"expire_time", lease.expire_time ? TimeJson(*lease.expire_time) : Json()},
          {"heartbeat_seconds", lease.heartbeat ? Json(lease.heartbeat->count()) : Json()},
          {"notices", std::move(notices)}};
}

}  // namespace

std::string LeaseJson(const LeaseInfo& lease, const std::string& key) {
  Json json = LeaseObject(lease);
  if (!key.empty()) json["key"] = key;
  return Dump(json);
}

std::string LeasesJson(const std::vector<LeaseInfo>& leases) {
  Json list = Json::array();
  for (const LeaseInfo& lease : leases) list.push_back(LeaseObject(lease));
  return Dump({{"leases", std::move(list)}});
}

}  // namespace gpuyard::cli
