// Takes a job that calls whole models from one round (graph/round.h) to the next, and answers as if
// they were one. Use these only from the executor's actions.
#pragma once

#include "server/jobs/job.h"

namespace gpuyard::server {

// Whether the job's plan reaches its outputs.
bool IsInLastRound(const Job& job);

// For any other round, once it has run: the job keeps what it made, and lets go of the rest.
void EndRound(Job& job, const Machine& machine);
// The same for a job that is only being planned, which goes by the forecasts. Fails with
// SHAPE_NOT_STATIC if an op reads a tensor whose shape is not stated.
absl::Status ForeseeRound(Job& job);

// Makes the last round's result speak for all of them. Its plan is then only for reading.
void JoinRounds(const Job& job, JobResult& result);

}  // namespace gpuyard::server
