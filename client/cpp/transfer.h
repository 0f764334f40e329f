// Carries one attempt at a job to the server and back, by the cheapest way that fits: in one
// message, through shared memory, or in a stream (docs/api.md, "Choosing a call").
#pragma once

#include <functional>
#include <vector>

#include "client/cpp/connection.h"
#include "gpuyard/job.h"

namespace gpuyard::internal {

// An input whose elements are in this process.
struct Upload {
  v1::Tensor* message;  // Its entry in the request, whose content is set for each attempt.
  const Tensor* tensor;
};

struct Reply {
  v1::RunResponse message;
  std::vector<Tensor> outputs;  // One for each of `message.outputs()`.
};

// `request` holds a `start`, and `on_progress` gets scalars by the server's names. If the job ran
// but its download failed, `reply->message` still lists the tensors that it kept.
absl::Status TransferJob(Connection& connection, const Attempt& attempt,
                         v1::RunStreamRequest& request, const std::vector<Upload>& uploads,
                         const std::function<void(const Progress&)>& on_progress, Reply* reply);

// The two halves of a detached job, neither of which uses shared memory.
absl::Status TransferSubmission(Connection& connection, const Attempt& attempt,
                                const v1::SubmitJobRequest& request,
                                const std::vector<Upload>& uploads,
                                const std::function<void(const Progress&)>& on_progress,
                                v1::SubmitJobResponse* response);
absl::Status TransferResult(Connection& connection, const Attempt& attempt,
                            const v1::GetJobResultRequest& request,
                            const std::function<void(const Progress&)>& on_progress, Reply* reply);

}  // namespace gpuyard::internal
