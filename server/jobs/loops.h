// The iterations of a job that repeats. If its loop is one stage, the worker runs many of them in
// one short turn. Other jobs, a cancel and progress reports come between the turns.
#pragma once

#include "server/jobs/job.h"

namespace gpuyard::server {

// What to ask of the worker with this stage, unless it is to run once.
std::optional<Repetition> RepetitionFor(const Job& job, const Stage& stage);
// For each stage that has run. It counts all of the turn's iterations but the last.
void EndTurn(Job& job, const StageDone& done);

// Reports an iteration that has ended, and returns whether it was the last.
bool EndIteration(Job& job);
// Gives each carried input its next value.
void Carry(Job& job);

}  // namespace gpuyard::server
