#pragma once

#include "gpuyard/v1/jobs.pb.h"
#include "gpuyard/v1/status.pb.h"
#include "server/detached/detached_jobs.h"

namespace gpuyard::server {

// What the protocol provides. It all lasts until `answer`, which is called once, on any thread.
struct SubmitCall {
  Caller caller;
  v1::RunRequest& start;
  UploadReader read;
  std::function<bool()> is_cancelled;
  std::function<void(absl::StatusOr<v1::Job>)> answer;
};

// Puts a job on the disk with all that it needs. If its request id has made a job already, it reads
// the inputs only to compare them with that job's. Call it off the executor.
void SubmitDetached(DetachedJobs& jobs, SubmitCall call);

}  // namespace gpuyard::server
