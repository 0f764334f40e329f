#include "client/cli/status_json.h"

namespace gpuyard::cli {

Json ServersJson(const std::vector<ServerInfo>& servers) {
  Json list = Json::array();
  for (const ServerInfo& server : servers) {
    list.push_back({{"task", server.task},
                    {"address", server.address},
                    {"state", server.state},
                    {"state_cause", server.state_cause},
                    {"version", server.version},
                    {"node_id", server.node_id},
                    {"user", server.user},
                    {"role", server.role},
                    {"jobs", server.jobs},
                    {"queued_seconds", server.queued_seconds}});
  }
  return list;
}

}  // namespace gpuyard::cli
