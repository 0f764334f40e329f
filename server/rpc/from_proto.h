// Turns requests into plain types, refusing malformed ones. The API's types stop here.
#pragma once

#include "gpuyard/v1/jobs.pb.h"
#include "server/graph/definition.h"
#include "server/jobs/request.h"
#include "server/rpc/graph_store.h"

namespace gpuyard::server {

absl::StatusOr<GraphDefinition> ReadGraph(const v1::Graph& message);

// The job's inline inputs point into `message`.
absl::StatusOr<JobRequest> ReadRunRequest(const v1::RunRequest& message, Caller caller,
                                          GraphStore& graphs);
absl::StatusOr<JobRequest> ReadPlanRequest(const v1::PlanRequest& message, Caller caller,
                                           GraphStore& graphs);

// Positive, and at most a century.
absl::StatusOr<Clock::duration> ReadDuration(std::string_view field,
                                             const google::protobuf::Duration& message);

}  // namespace gpuyard::server
