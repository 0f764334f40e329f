// Moves a job's tensors into and out of the memory that its plan describes.
// Use these only from the executor's actions.
#pragma once

#include "server/jobs/job.h"
#include "server/jobs/planner.h"
#include "server/pool/pool.h"

namespace gpuyard::server {

Ledger& LedgerOfMemory(Pool& pool, int32_t memory);

// Finds the job's resident and shared inputs, and holds on to them.
absl::Status BindInputs(Job& job, Residents& residents, const Machine& machine);
// Those of its inputs that are only on the disk, each with its feed. An input that has been loaded
// again since it was lost is bound again.
std::vector<std::pair<size_t, Resident>> InputsToLoad(Job& job, Residents& residents);
// Fails if an input has since been lost with a worker.
absl::Status CheckInputsKept(const Job& job, const Machine& machine);
// Checks what a job that has a plan would keep against its quota and the disk.
absl::Status CheckRoomToKeep(const Job& job, Residents& residents);

// Reserves all that the plan needs, which must be available, and copies in the constants and the
// inline inputs. Returns where the streamed feeds and models' weights go, if there are any.
absl::StatusOr<std::vector<HostBytes>> ReserveAndLoad(Job& job, Pool& pool);

// For a job that is to start again: its streamed feeds become inputs that are already in memory.
void KeepUploads(Job& job, const Machine& machine);

// Hands the outputs of a job that has run to its caller, its session and the residents.
absl::StatusOr<JobResult> CollectOutputs(Job& job, Residents& residents);

// For a stage that has downloaded a piece of an output: lets the client read it, if it is in a
// segment. Returns that segment the first time, and otherwise null.
BlockRef HandOverPart(Job& job, const Stage& stage);

}  // namespace gpuyard::server
