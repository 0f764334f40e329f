// Carries one attempt at a job to the server and back, by the cheapest way that fits: in one
// message, through shared memory, or in a stream (docs/api.md, "Choosing a call").
#pragma once

#include <array>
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

// A small job's request and reply then take no allocation for their many fields.
class MessageArena {
 public:
  template <typename Message>
  Message& Make() {
    return *google::protobuf::Arena::Create<Message>(&arena_);
  }

 private:
  alignas(std::max_align_t) std::array<char, 8192> first_block_;
  google::protobuf::Arena arena_{first_block_.data(), first_block_.size()};
};

struct Reply {
  void Clear() {
    message.Clear();
    outputs.clear();
  }

  MessageArena arena;
  v1::RunResponse& message = arena.Make<v1::RunResponse>();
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
