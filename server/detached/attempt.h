#pragma once

#include "server/detached/detached_jobs.h"

namespace gpuyard::server {

// Runs one attempt at a detached job from its files, and tells `jobs` how that ended.
// Call it from an action.
void StartAttempt(DetachedJobs& jobs, const DetachedJob& job);

}  // namespace gpuyard::server
