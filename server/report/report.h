// The scheduler's account of a job, as the API gives it.
#pragma once

#include <string>
#include <vector>

#include "gpuyard/v1/jobs.pb.h"
#include "server/jobs/request.h"

namespace gpuyard::server {

// The largest message that gRPC clients accept by default.
inline constexpr int64_t kMaxReplyBytes = int64_t{4} << 20;
// A larger graph's report lists nodes and copies only on request.
inline constexpr int64_t kMaxListedNodes = 20'000;

// The report without its nodes and copies. Call these three from the executor's actions.
v1::Report SummarizePlan(const PlannedJob& planned, const Machine& machine);
v1::Report SummarizeRun(const JobResult& result, const Machine& machine);

// The encoded `placement` and `copies`, to be joined to an encoded summary. It is empty if they are
// left out: without `detail`, for too many nodes or more than `budget` bytes.
std::string_view ReportEntries(const PlannedJob& planned, const Machine& machine, bool detail,
                               int64_t budget, bool batched);

// Each device that runs all or part of a node, once.
std::vector<int32_t> DevicesOf(const Report::Placement& placement);

// Such as "GPU:1", or "host" for that memory.
std::string_view ShortName(std::string_view device);
// Such as "GPU:1 (emulated)".
std::string DeviceLabel(const DeviceModel& device);

}  // namespace gpuyard::server
