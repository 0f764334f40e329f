// Picks the way for each model of a job, and tells the models how their ways did.
// Use these only from the executor's actions.
#pragma once

#include "server/jobs/job_models.h"

namespace gpuyard::server {

// Checks every pin, and fills in the job's uses of models. `bound` is empty, or has each call's
// model where that is known already.
absl::StatusOr<InliningOptions> ChooseWays(const Job& job, std::span<const ModelRef> bound,
                                           const Machine& machine);

// For a job that has failed with `cause`. If `auto` chose its way and the other way is open to it,
// this notes the cause and returns true. The job must then call BeginModels before it is planned.
bool TryOtherWay(Job& job, const absl::Status& cause);
bool MustChangeWay(const Job& job);

// For a job that has succeeded, before its attempt is given up.
void LearnFromJob(const Job& job);

}  // namespace gpuyard::server
