// Turns the scheduler's answers into the API's messages.
#pragma once

#include "gpuyard/v1/jobs.pb.h"
#include "server/jobs/scheduler.h"

namespace gpuyard::server {

// Outputs are inline until they add up to `inline_budget` bytes. The rest are marked as streamed,
// and returned in order.
std::vector<HostBytes> WriteResult(const JobResult& result, const Machine& machine,
                                   int64_t inline_budget, v1::RunResponse& message);

void WriteProgress(const JobProgress& progress, v1::Progress& message);
void WritePlan(const PlannedJob& planned, const Machine& machine, v1::PlanResponse& message);
void WriteResident(const Resident& resident, const Machine& machine, v1::ResidentTensor& message);

google::protobuf::Duration ToDuration(Clock::duration duration);

}  // namespace gpuyard::server
