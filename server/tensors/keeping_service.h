#pragma once

#include "server/service/job_service.h"
#include "server/tensors/tensor_store.h"

namespace gpuyard::server {

// Wraps a job service, so that its jobs can keep tensors. Other jobs pass straight through.
class KeepingService final : public JobService {
 public:
  KeepingService(Executor& executor, JobService& next, Residents& residents, TensorStore& store)
      : executor_(executor), next_(next), residents_(residents), store_(store) {}

  uint64_t NewId() override { return next_.NewId(); }
  void Submit(uint64_t id, JobRequest request, const SubmitOptions& options,
              std::shared_ptr<JobObserver> observer) override;
  void FeedPartArrived(uint64_t id, int32_t feed, int64_t first_bytes) override {
    next_.FeedPartArrived(id, feed, first_bytes);
  }
  void FeedArrived(uint64_t id, int32_t feed) override { next_.FeedArrived(id, feed); }
  void Cancel(uint64_t id, const absl::Status& cause) override { next_.Cancel(id, cause); }
  void Plan(JobRequest request, OnPlanned on_planned) override {
    next_.Plan(std::move(request), std::move(on_planned));
  }
  std::vector<JobRecord> List() const override { return next_.List(); }

 private:
  Executor& executor_;
  JobService& next_;
  Residents& residents_;
  TensorStore& store_;
};

}  // namespace gpuyard::server
