#pragma once

#include <absl/status/status.h>

#include "server/worker/backend.h"
#include "server/worker/slab_table.h"

namespace gpuyard::server {

// Runs a lane's stages on this thread until the server hangs up.
void ServeLane(Lane lane, Backend& backend, SlabTable& slabs);

// Answers all a lane's stages with an error, so that the job learns why the device failed.
void RefuseLane(Lane lane, const absl::Status& cause);

}  // namespace gpuyard::server
