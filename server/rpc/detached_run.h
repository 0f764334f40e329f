#pragma once

#include "server/rpc/core.h"

namespace gpuyard::server {

// Runs one attempt at a detached job from its files, and tells the book how that ended.
// Call it from an action.
void StartAttempt(Core& core, const DetachedJob& job);

}  // namespace gpuyard::server
