#pragma once

#include "server/jobs/admission.h"
#include "server/jobs/dispatcher.h"
#include "server/jobs/handed_segments.h"
#include "server/jobs/job_record.h"
#include "server/jobs/plan_finder.h"

namespace gpuyard::server {

class ModelStore;

// Takes each job from arrival to result: has it planned, admitted and dispatched, and has it start
// again or pause when it loses its place. It is a state machine with no thread or clock of its own.
// Use it only from the executor's actions; the machine may be read from anywhere.
class Scheduler {
 public:
  struct Options {
    // Starts the ids of resident tensors.
    std::string id_prefix;
    Clock::duration tensor_grace = std::chrono::minutes(10);
    // For unseeded random ops.
    uint64_t nonce_seed = 0;
    // Where measured costs are kept; empty for nowhere.
    std::filesystem::path costs_folder;
    std::chrono::seconds hang_timeout = std::chrono::minutes(2);
  };

  Scheduler(Executor& executor, Pool& pool, const Options& options);

  // As it was at the start: good for names and sizes, but not for costs.
  const Machine& machine() const { return machine_; }
  const Workload& workload() const { return workload_; }
  Residents& residents() { return residents_; }
  GpuSharing& sharing() { return gate_; }
  const GpuHealth& health() { return gate_.health(); }
  const CostModel& costs() const { return costs_; }
  const Machine& CurrentMachine() { return *gate_.CurrentMachine(); }
  // Called when a GPU leaves service or comes back.
  void SetOnGpusChanged(std::function<void()> callback) { on_gpus_changed_ = std::move(callback); }
  // Before any job that calls a model.
  void SetModels(ModelStore& models);
  void SetHolder(JobHolder& holder) { holder_ = &holder; }

  // `id` is the caller's to choose, and must be new.
  void Submit(uint64_t id, JobRequest request, std::shared_ptr<JobObserver> observer);
  // These two do nothing for a job that has finished.
  void FeedPartArrived(uint64_t id, int32_t feed, int64_t first_bytes);
  void FeedArrived(uint64_t id, int32_t feed);
  void Cancel(uint64_t id, const absl::Status& cause);

  // Plans a job as Submit would now, without running it.
  void PlanOnly(JobRequest request, Planner::Answer answer);

  int64_t job_count() const { return std::ssize(jobs_); }
  // The jobs that have yet to end, in no order.
  std::vector<JobRecord> ActiveJobs() const;
  // `on_ended` is on the path of every small job, so it must be quick.
  void Subscribe(std::function<void(const JobRecord&)> on_ended) {
    on_job_ended_.push_back(std::move(on_ended));
  }

  // Tells the subscribers of a job's end. The holder calls it for its own jobs. Returns
  // false for an end that does not count.
  bool Publish(const JobRecord& ended, JobObserver& observer);

  // Null unless the job has yet to end.
  const Job* FindActive(uint64_t id) const {
    const auto found = jobs_.find(id);
    return found == jobs_.end() ? nullptr : found->second.get();
  }
  // Like a subscriber, but it sees inside the job. The result is null unless the job succeeded.
  using Reporter = std::function<void(const Job&, const JobRecord&, const JobResult*)>;
  void SetReporter(Reporter reporter) { reporter_ = std::move(reporter); }

  // Called with each job's id just before its observer hears of its end.
  void SetOnJobFinished(std::function<void(uint64_t)> callback) {
    on_job_finished_ = std::move(callback);
  }

  // Fails the jobs that have yet to get their memory.
  void RefuseWaiting();
  // Fails every job, and all that come later.
  void Shutdown();

 private:
  void PlanWithModels(const JobRef& job);
  void PlanOnlyWithModels(const JobRef& job, Planner::Answer answer);
  void PlanRounds(const JobRef& job, Planner::Answer answer);
  void PlanJob(const JobRef& job);
  // Returns whether the job must wait for inputs from the disk. It is planned once they have come.
  bool LoadInputs(const JobRef& job);
  void OnPlanned(const JobRef& job, absl::StatusOr<PlannedJob> planned);
  void Refuse(const JobRef& job, const absl::Status& cause);
  void Admit(const JobRef& job);
  void OnRan(const JobRef& job);

  void OnPieceDownloaded(const JobRef& job, const Stage& stage);
  void OnStageFailed(const JobRef& job, const Stage& stage, const StageDone& done);
  void OnWorkerLost(const JobRef& job, const Stage& stage, const StageDone& done);
  // Ends a running job, unless its model can go the other way.
  void Fail(const JobRef& job, const absl::Status& cause);
  int64_t Evict(const JobRef& job, int32_t gpu);
  void Park(const JobRef& job, std::string_view aim);
  // Gives up the job's attempt. It is planned again once its uploads are complete.
  void Restart(const JobRef& job, std::string warning);
  void PlanAgainIfUploaded(const JobRef& job);
  void Finish(const JobRef& job, const absl::Status& status);

  void ReviewSoon();
  void Review(bool announce_all);
  void AnnounceTurns(const Job* only);
  void ReplanForIdleGpus();
  void Maintain();

  Executor& executor_;
  Pool& pool_;
  const std::chrono::seconds hang_timeout_;
  Residents residents_;
  CostModel costs_;
  const Machine machine_;
  ModelStore* models_ = nullptr;
  JobHolder* holder_ = nullptr;
  JobTable jobs_;
  Workload workload_;
  Mover mover_;
  GpuGate gate_;
  Planner planner_;
  PlanFinder plan_finder_;
  Admission admission_;
  Dispatcher dispatcher_;
  HandedSegments handed_;
  std::vector<std::function<void(const JobRecord&)>> on_job_ended_;
  Reporter reporter_;
  std::function<void(uint64_t)> on_job_finished_ = [](uint64_t /*id*/) {};
  std::function<void()> on_gpus_changed_ = [] {};
  bool review_posted_ = false;
  bool shutting_down_ = false;
};

}  // namespace gpuyard::server
