#pragma once

#include "client/cpp/nodes.h"

namespace gpuyard::internal {

// Asks what the machines were used for, and what is wrong with them.
class StatusClient {
 public:
  explicit StatusClient(Nodes& nodes) : nodes_(nodes) {}

  absl::StatusOr<std::vector<UserUsage>> Usage(const Call& call,
                                               std::optional<Seconds> period) const;
  absl::StatusOr<std::vector<Finding>> Diagnose(const Call& call) const;
  // It needs no running server.
  static absl::StatusOr<std::vector<Finding>> DiagnoseMachine(const Call& call,
                                                              const LocalOptions& server);

 private:
  Nodes& nodes_;
};

}  // namespace gpuyard::internal
