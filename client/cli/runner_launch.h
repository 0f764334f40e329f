#pragma once

#include "client/cli/spool.h"

namespace gpuyard::cli {

// Starts `gpuyard queue runner` so that it outlives this process and its user's logout, and warns
// if systemd would end it all the same. Of several that start at once, one stays.
absl::Status LaunchRunner(const Spool& spool);

}  // namespace gpuyard::cli
