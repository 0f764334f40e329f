#pragma once

#include <vector>

#include "client/cpp/call.h"
#include "client/cpp/known_servers.h"

namespace gpuyard::internal {

// Accepts whichever accounts now serve the nodes of `address` that are on this machine, and gives
// them. It fails if there is no such node, or if one does not answer.
absl::StatusOr<std::vector<ServerAccount>> TrustServers(std::string_view address, const Call& call);

}  // namespace gpuyard::internal
