// Turns requests into plain types, refusing malformed ones. The API's types stop here.
#pragma once

#include "gpuyard/v1/jobs.pb.h"
#include "gpuyard/v1/models.pb.h"
#include "server/graph/definition.h"
#include "server/jobs/request.h"
#include "server/models/model.h"
#include "server/service/graph_store.h"
#include "server/service/upload.h"

namespace gpuyard::server {

absl::StatusOr<GraphDefinition> ReadGraph(const v1::Graph& message);

// The job's inline inputs point into `message`.
absl::StatusOr<JobRequest> ReadRunRequest(const v1::RunRequest& message, Caller caller,
                                          GraphStore& graphs);
absl::StatusOr<JobRequest> ReadPlanRequest(const v1::PlanRequest& message, Caller caller,
                                           GraphStore& graphs);

// Roughly, the memory that a request holds while its job lasts.
int64_t RequestBytes(const v1::RunRequest& message, const JobRequest& request);

// In the order in which their chunks come.
std::vector<StreamedFeed> StreamedFeeds(const v1::RunRequest& message, const JobRequest& request);

// Lays the files out in one block, and returns its size.
absl::StatusOr<int64_t> ReadModelFiles(const v1::ModelUpload& start,
                                       std::vector<ModelContent::File>& files);

// Positive, and at most a century.
absl::StatusOr<Clock::duration> ReadDuration(std::string_view field,
                                             const google::protobuf::Duration& message);

}  // namespace gpuyard::server
