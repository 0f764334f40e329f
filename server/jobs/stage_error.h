#pragma once

#include "server/jobs/job.h"

namespace gpuyard::server {

// What to tell the caller of a job whose stage has failed.
absl::Status StageError(const Plan& plan, const Stage& stage, const StageDone& done,
                        const Machine& machine);

}  // namespace gpuyard::server
