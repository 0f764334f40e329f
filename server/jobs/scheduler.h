#pragma once

#include <list>
#include <unordered_map>

#include "server/costs/cost_model.h"
#include "server/jobs/dispatcher.h"
#include "server/jobs/gpu_sharing.h"
#include "server/jobs/job_record.h"
#include "server/jobs/planner.h"

namespace gpuyard::server {

// Takes each job from arrival to result: plans it, reserves all its memory at once when that is
// free, and has it dispatched. It is a state machine with no thread or clock of its own.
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
  };

  Scheduler(Executor& executor, Pool& pool, const Options& options);

  const Machine& machine() const { return machine_; }
  const Dispatcher& dispatcher() const { return dispatcher_; }
  Residents& residents() { return residents_; }

  // `id` is the caller's to choose, and must be new.
  void Submit(uint64_t id, JobRequest request, std::shared_ptr<JobObserver> observer);
  // These two do nothing for a job that has finished.
  void FeedArrived(uint64_t id, int32_t feed);
  void Cancel(uint64_t id, const absl::Status& cause);

  // Plans a job as Submit would now, without running it.
  void PlanOnly(JobRequest request, Planner::Answer answer);

  GpuSharing& sharing();
  // The jobs that have yet to end, in no order.
  std::vector<JobRecord> ActiveJobs() const;
  // `on_ended` is on the path of every small job, so it must be quick.
  void Subscribe(std::function<void(const JobRecord&)> on_ended) {
    on_job_ended_.push_back(std::move(on_ended));
  }

  // Fails every job, and all that come later.
  void Shutdown();

 private:
  // An output in shared memory, which its client has been told of unless it gave up just then.
  struct HandedSegment {
    Clock::time_point time;
    std::shared_ptr<Session> session;
    std::weak_ptr<const Block> block;
  };

  void PlanJob(const std::shared_ptr<Job>& job, std::vector<int64_t> occupied);
  void OnPlanned(const std::shared_ptr<Job>& job, absl::StatusOr<PlannedJob> planned);
  void AdmitWaiting();
  // The first memory that the job needs and cannot have now, or kNone.
  int32_t FindShortage(const Job& job, const std::vector<bool>& promised);
  // What waiting would not free: resident tensors, and the inputs of waiting jobs.
  int64_t HeldIndefinitely(int32_t memory) const;
  // For a job that no waiting would make room for.
  void ReplanOrRefuse(const std::shared_ptr<Job>& job, int32_t memory);
  void Admit(const std::shared_ptr<Job>& job);
  void Finish(const std::shared_ptr<Job>& job, const absl::Status& status);
  void RetryAdmissionSoon();
  void AbandonUnreleasedSegments();
  void Maintain();

  Executor& executor_;
  Pool& pool_;
  Residents residents_;
  CostModel costs_;
  const Machine machine_;
  std::vector<std::function<void(const JobRecord&)>> on_job_ended_;
  Dispatcher dispatcher_;
  Planner planner_;
  std::unordered_map<uint64_t, std::shared_ptr<Job>> jobs_;
  std::list<std::shared_ptr<Job>> waiting_;
  std::vector<HandedSegment> handed_;
  bool admission_posted_ = false;
  bool shutting_down_ = false;
};

}  // namespace gpuyard::server
