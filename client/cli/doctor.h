#pragma once

#include <vector>

#include "client/cli/session.h"

namespace gpuyard::cli {

// What `gpuyard doctor` finds by asking the servers.
absl::StatusOr<std::vector<v1::Finding>> ServerFindings(const Session& session);

}  // namespace gpuyard::cli
