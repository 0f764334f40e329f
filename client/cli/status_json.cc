#include "client/cli/status_json.h"

namespace gpuyard::cli {
namespace {

template <typename Item>
Json ListJson(const std::vector<Item>& items, Json (*write)(const Item&)) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(write(item));
  return list;
}

Json ServerJson(const ServerInfo& server) {
  return {{"task", server.task},       {"address", server.address},
          {"state", server.state},     {"state_cause", server.state_cause},
          {"version", server.version}, {"node_id", server.node_id},
          {"user", server.user},       {"role", server.role},
          {"jobs", server.jobs},       {"queued_seconds", server.queued_seconds}};
}

Json UserJson(const UserUsage& usage) {
  return {{"user", usage.user},
          {"gpu_hours", usage.total_gpu_hours()},
          {"job_gpu_hours", usage.job_gpu_hours},
          {"leased_gpu_hours", usage.leased_gpu_hours},
          {"unleased_gpu_hours", usage.unleased_gpu_hours}};
}

Json FindingJson(const Finding& finding) {
  return {{"code", finding.code},
          {"severity", finding.severity},
          {"device", finding.device},
          {"message", finding.message},
          {"fix", finding.fix}};
}

}  // namespace

Json ServersJson(const std::vector<ServerInfo>& servers) { return ListJson(servers, ServerJson); }
Json UsageJson(const std::vector<UserUsage>& usage) { return ListJson(usage, UserJson); }
Json FindingsJson(const std::vector<Finding>& findings) { return ListJson(findings, FindingJson); }

}  // namespace gpuyard::cli
