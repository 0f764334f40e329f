#pragma once

#include "client/cpp/nodes.h"
#include "gpuyard/v1/status.pb.h"

namespace gpuyard::internal {

UserUsage ToUserUsage(const v1::Usage& message);
Finding ToFinding(const v1::Finding& message);
// For a finding that the client makes itself.
v1::Finding ToMessage(const Finding& finding);

// Asks what the machines were used for, and what is wrong with them.
class StatusClient {
 public:
  explicit StatusClient(Nodes& nodes) : nodes_(nodes) {}

  absl::StatusOr<std::vector<v1::Usage>> Usage(const Call& call, std::optional<Seconds> period,
                                               const UsageRange& range = {}) const;
  absl::StatusOr<std::vector<v1::Finding>> Diagnose(const Call& call) const;
  // It needs no running server.
  static absl::StatusOr<std::vector<v1::Finding>> DiagnoseMachine(const Call& call,
                                                                  const LocalOptions& server);

 private:
  Nodes& nodes_;
};

}  // namespace gpuyard::internal
