// Runs the stages that call whole models, each in a replica.
// Use these only from the executor's actions.
#pragma once

#include "server/jobs/job.h"

namespace gpuyard::server {

// Where the data decides a call's work, its time shows whether it is heavy.
inline constexpr double kSlowCallSeconds = 0.05;

bool CallsWholeModels(const Job& job);
// Whether a replica has come or gone since the job's plan was made.
bool ReplicasChanged(const Job& job, const Machine& machine);

// For a job whose memory is reserved: holds the replicas of its plan, and starts the new ones.
absl::Status TakeReplicas(Job& job, const Machine& machine);
bool HasCallsLeft(const Job& job);
void CancelCalls(const Job& job);
void ReleaseReplicas(Job& job);

// `on_done` runs later. If the outcome is kFailed, CallFailure then says what it means.
void RunCall(const JobRef& job, const Stage& stage, const Machine& machine,
             absl::AnyInvocable<void(const StageDone&)> on_done);
// The job's error, or OK if a new plan may do better.
absl::Status CallFailure(const Job& job, const Stage& stage);

}  // namespace gpuyard::server
