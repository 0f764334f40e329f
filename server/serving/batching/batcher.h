// Wraps the job table, so that waiting calls of one model run as one batch. Callers cannot tell:
// each call stays a job of its own in the table, with its quota, timeout and record.
// It also keeps the statistics of named models. Other jobs pass straight through.
// Use it only from the executor's actions.
#pragma once

#include "server/serving/batching/model_queue.h"
#include "server/serving/batching/verdict.h"

namespace gpuyard::server {

class Batcher final : public JobService, private JobHolder {
 public:
  Batcher(const ModelQueue::Parts& parts, const Catalog& catalog, bool enabled);

  uint64_t NewId() override { return parts_.registry.NewId(); }
  void Submit(uint64_t id, JobRequest request, const SubmitOptions& options,
              std::shared_ptr<JobObserver> observer) override;
  void FeedPartArrived(uint64_t id, int32_t feed, int64_t first_bytes) override {
    parts_.registry.FeedPartArrived(id, feed, first_bytes);
  }
  void FeedArrived(uint64_t id, int32_t feed) override { parts_.registry.FeedArrived(id, feed); }
  void Cancel(uint64_t id, const absl::Status& cause) override {
    parts_.registry.Cancel(id, cause);
  }
  void Plan(JobRequest request, OnPlanned on_planned) override {
    parts_.registry.Plan(std::move(request), std::move(on_planned));
  }
  std::vector<JobRecord> List() const override { return parts_.registry.List(); }

  // For a model's description.
  BatchingVerdict Describe(const ServedModel& model) const;
  BatchingVerdict Describe(const std::shared_ptr<const ModelContent>& model);
  // Analyses an upload off the executor, so that describing it is quick. `done` runs in an action.
  void PrepareDescription(std::shared_ptr<const ModelContent> model, Action done);

 private:
  void CancelHeld(uint64_t id, const absl::Status& cause) override;
  void ListHeld(std::vector<JobRecord>& jobs) const override;
  std::vector<JobRecord> EndingWith(const JobRecord& ended) const override;
  std::shared_ptr<ModelQueue> QueueFor(const ModelCall& call);

  const ModelQueue::Parts parts_;
  const Catalog& catalog_;
  const bool enabled_;
  // Idle ones stay for what they have measured, until there are too many.
  std::unordered_map<std::string, std::shared_ptr<ModelQueue>> queues_;
  size_t queues_to_sweep_at_ = 0;
  LruCache<std::string, BatchingVerdict> verdicts_{4096};  // By an upload's id.
};

}  // namespace gpuyard::server
