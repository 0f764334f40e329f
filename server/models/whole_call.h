#pragma once

#include "server/jobs/outside_call.h"
#include "server/models/whole_plan.h"

namespace gpuyard::server {

// One call of a whole model: it finds or starts a worker, has it load the model if need be, and
// brings the outputs into the host's memory.
class WholeCall final : public OutsideCall, public std::enable_shared_from_this<WholeCall> {
 public:
  WholeCall(ModelStore& store, ModelRef model) : store_(store), model_(std::move(model)) {}

  absl::StatusOr<PlannedJob> MakePlan(const Job& job, const Machine& machine,
                                      const Workload& workload) override;
  bool NeedsNewPlan() const override { return plan_.loads() == HasWorker(); }
  void Run(const JobRef& job, OnDone on_done) override;
  void Cancel() override;
  absl::Status Failure() const override { return failure_; }
  void Complete(JobResult& result) override;

  // Those that it gave, or before that those that the model states.
  const std::vector<TensorType>& output_types() const { return output_types_; }

 private:
  bool HasWorker() const;
  void Ask(const WorkerRequest& request, void (WholeCall::*next)(StageDone&));
  void OnTurn(bool granted);
  void OnLoaded(StageDone& done);
  void Call();
  void OnCalled(StageDone& done);
  void OnRoom(absl::StatusOr<std::vector<BlockRef>> blocks);
  void OnDelivered(StageDone& done);
  // These three end the try.
  void OnWorkerFailed(const StageDone& done, std::string_view reason, std::string_view context);
  void Fail(const absl::Status& failure);
  void End();
  Model::Experience& Experience();

  ModelStore& store_;
  const ModelRef model_;
  WholePlan plan_;
  int32_t tries_ = 0;
  int32_t workers_lost_ = 0;
  std::vector<TensorType> output_types_;

  // For one try.
  JobRef job_;
  OnDone on_done_;
  std::shared_ptr<ModelWorker> worker_;  // While it has the turn.
  std::shared_ptr<ModelWorker> awaited_;
  StageDone done_;
  absl::Status failure_;
  std::vector<JobResult::Output> outputs_;
  std::vector<std::string> warnings_;
  std::shared_ptr<Session> session_;
};

}  // namespace gpuyard::server
