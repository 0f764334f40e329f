// Turns the scheduler's answers into the API's messages.
#pragma once

#include "gpuyard/v1/jobs.pb.h"
#include "server/jobs/scheduler.h"

namespace gpuyard::server {

// Of a streamed job's outputs, this much comes with the result.
inline constexpr int64_t kInlineOutputBytes = int64_t{256} << 10;

struct ReplyOptions {
  // Outputs are inline until they add up to this many bytes.
  int64_t inline_budget = std::numeric_limits<int64_t>::max();
  bool detail = false;
  bool trace = false;
};

// The outputs that leave room in one message for the job's report and trace.
int64_t MaxUnaryOutputBytes(const JobRequest& request);

// Returns the outputs that it marked as streamed, in order. `message` has its `job_id` already.
std::vector<HostBytes> WriteResult(const JobResult& result, const Machine& machine,
                                   const ReplyOptions& options, v1::RunResponse& message);

void WriteProgress(const JobProgress& progress, v1::Progress& message);
void WritePartialOutput(const PartialOutput& output, v1::PartialOutput& message);
void WritePlan(const PlannedJob& planned, const Machine& machine, const v1::PlanRequest& request,
               v1::PlanResponse& message);
void WriteResident(const Resident& resident, const Machine& machine, v1::ResidentTensor& message);

google::protobuf::Duration ToDuration(Clock::duration duration);
google::protobuf::Timestamp ToTimestamp(Clock::time_point time);
google::protobuf::Timestamp ToTimestamp(std::chrono::system_clock::time_point time);

}  // namespace gpuyard::server
