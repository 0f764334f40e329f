#pragma once

#include "server/jobs/job.h"

namespace gpuyard::server {

// For a job that could run again, had the server still its inputs. Clients send it again.
absl::Status InputsLost(const std::string& device, std::string_view cause);

// What to tell the caller of a job whose stage has failed.
absl::Status StageError(const Plan& plan, const Stage& stage, const StageDone& done,
                        const Machine& machine);

}  // namespace gpuyard::server
