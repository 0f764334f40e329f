#pragma once

#include "server/jobs/fingerprint.h"
#include "server/service/job_service.h"
#include "server/tensors/tensor_store.h"

namespace gpuyard::server {

// Stands between a job that keeps tensors and its observer. It holds the result back until it knows
// that the request id is not another request's, and until the named tensors are on the disk. If
// either fails, the job keeps nothing. Use it only from the executor's actions.
class KeepingJob final : public ForwardingObserver,
                         public std::enable_shared_from_this<KeepingJob> {
 public:
  // Returns the observer with which to submit `request`.
  static std::shared_ptr<JobObserver> Wrap(Executor& executor, Residents& residents,
                                           TensorStore& store, uint64_t id, JobRequest& request,
                                           std::shared_ptr<JobObserver> observer);

  KeepingJob(Executor& executor, Residents& residents, TensorStore& store, uint64_t id,
             const JobRequest& request, std::shared_ptr<JobObserver> observer);

  void OnFinished(absl::StatusOr<JobResult> result) override;

 private:
  void DigestInputs(const JobRequest& request);
  void CheckRequestId();
  // Compares the request with those that have kept tensors under its id.
  absl::Status CompareWithEarlier(const std::string& fingerprint);
  void Save();
  void End(const absl::Status& status);

  Executor& executor_;
  Residents& residents_;
  TensorStore& store_;
  const uint64_t id_;
  const Caller caller_;
  const std::string request_id_;

  const std::shared_ptr<InputDigests> digests_;  // Null if the request has no id.
  Computation computation_;
  std::vector<int32_t> kept_feeds_;  // For each kept output, the feed that it is, or kNone.
  int32_t segments_left_ = 0;        // To digest.

  bool succeeded_ = false;
  JobResult result_;
};

}  // namespace gpuyard::server
