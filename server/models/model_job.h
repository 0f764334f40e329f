#pragma once

#include "server/jobs/scheduler.h"
#include "server/models/joined_plan.h"
#include "server/models/whole_call.h"
#include "server/placement/constraints.h"

namespace gpuyard::server {

// Runs or plans the parts of a job that calls models, and answers as if they were one.
// Use it only from the executor's actions.
class ModelJob final : public JobObserver, public std::enable_shared_from_this<ModelJob> {
 public:
  struct Call {
    ModelRef model;
    Constraint constraint;
  };

  // With kPlanOnlyId, its result has just the plan.
  ModelJob(Scheduler& scheduler, ModelStore& store, uint64_t id, JobRequest request,
           std::vector<Call> calls, std::shared_ptr<JobObserver> observer, Action on_ended);

  const std::string& owner() const { return request_.caller.user; }
  void Start(std::shared_ptr<const Layout> layout);
  void Cancel(const absl::Status& cause);

  void OnWaiting(int32_t position, const std::string& detail) override;
  void OnAdmitted(const std::vector<HostBytes>& feeds) override;
  void OnProgress(const JobProgress& progress) override;
  bool TakeRecord(const JobRecord& record) override;
  void OnFinished(absl::StatusOr<JobResult> result) override;

 private:
  // How a part gets the weights of its models that run op by op.
  enum class Weights : uint8_t {
    kFromReplicas,
    kKeeping,  // They are loaded, and stay where the part puts them.
    kPassing,  // They are loaded, and take turns in memory like any other input.
  };

  struct Value {
    std::optional<JobInput> input;
    JobResult::Output made;  // Has no block unless a part has made it.
  };

  bool plans_only() const { return id_ == kPlanOnlyId; }
  const Layout::Part& part() const { return layout_->parts[part_]; }
  const Weight& WeightOf(const Layout::WeightFeed& feed) const;
  void StartPart(bool frugal);
  JobRequest RequestForPart() const;
  void AddWeights(JobRequest& request, bool frugal);
  void KeepWeights(JobResult& result);
  std::vector<TensorType> OutputTypes(const JobResult& result) const;
  void TakeOutputs(JobResult& result, const std::vector<TensorType>& types);
  absl::StatusOr<JobResult> JoinResults(std::vector<Resident> kept);
  void End(absl::StatusOr<JobResult> result);

  Scheduler& scheduler_;
  ModelStore& store_;
  const uint64_t id_;
  const JobRequest request_;
  const std::vector<Call> calls_;
  std::shared_ptr<JobObserver> observer_;  // Null once it has ended.
  Action on_ended_;
  const Clock::time_point arrival_;

  std::shared_ptr<const Layout> layout_;
  std::vector<Value> values_;
  std::optional<JoinedPlan> joined_;
  std::optional<JobRecord> record_;

  size_t part_ = 0;
  Clock::time_point part_arrival_;
  std::shared_ptr<WholeCall> whole_call_;
  Weights weights_ = Weights::kPassing;
  std::vector<Layout::WeightFeed> loading_;
  bool admitted_ = false;
};

}  // namespace gpuyard::server
