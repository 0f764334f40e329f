#pragma once

#include <atomic>
#include <set>
#include <unordered_map>

#include "server/jobs/scheduler.h"
#include "server/service/job_history.h"
#include "server/service/job_service.h"
#include "server/service/limits.h"

namespace gpuyard::server {

// The table of all users' jobs, attached or detached, from their arrival to their end. It applies
// the quotas, limits and timeouts, and hands each job to the scheduler.
// Use it only from the executor's actions.
class JobRegistry final : public JobService {
 public:
  struct Setup {
    std::string name_prefix;
    uint64_t first_id = 1;
    LimitOptions limits;
  };

  JobRegistry(Executor& executor, Scheduler& scheduler, Setup setup);

  uint64_t NewId() override { return next_id_++; }
  void Submit(uint64_t id, JobRequest request, const SubmitOptions& options,
              std::shared_ptr<JobObserver> observer) override;
  void FeedPartArrived(uint64_t id, int32_t feed, int64_t first_bytes) override;
  void FeedArrived(uint64_t id, int32_t feed) override;
  void Cancel(uint64_t id, const absl::Status& cause) override;
  void Plan(JobRequest request, OnPlanned on_planned) override;
  std::vector<JobRecord> List() const override;

  // All that Submit does before it hands the job to the scheduler. This is for a JobHolder, which
  // later either submits the job to the scheduler or publishes its end there.
  absl::Status Enter(uint64_t id, JobRequest& request, const SubmitOptions& options);

  // Submit does these three for an attached job. A detached job does them itself, since it arrives
  // before it is submitted, and may be submitted several times. Only a job from an earlier start of
  // the server brings a `name`.
  absl::Status CheckLimits(const Caller& caller) const;
  void Add(uint64_t id, const std::string& owner, std::string name = "");
  void Remove(uint64_t id);

  // The id that clients see.
  std::string NameOf(uint64_t id) const;
  // Empty unless the name is from this start of the server.
  std::optional<uint64_t> IdOf(std::string_view name) const;
  // A job that is submitted now, or is in the history.
  std::optional<JobRecord> Find(uint64_t id) const;
  const JobHistory& history() const { return history_; }
  const LimitOptions& limits() const { return limits_; }

  // Refuses all jobs from now on.
  void Close() { closed_ = true; }
  bool closed() const { return closed_; }
  // How many jobs the scheduler has.
  int64_t submitted() const { return submitted_; }

 private:
  struct Entry {
    std::string owner;
    std::string name;
    bool submitted = false;
    bool detached = false;
    // These two are set only for a job that has a timeout.
    std::optional<Clock::time_point> deadline;
    int64_t feeds_left = 0;
  };

  absl::Status Accept(uint64_t id, JobRequest& request, int64_t request_bytes);
  void OnFinished(uint64_t id);
  void ArmTimer(Clock::time_point time);
  void EndOverdue();
  absl::Status TimeoutError(const JobRecord& job) const;

  Executor& executor_;
  Scheduler& scheduler_;
  const std::string name_prefix_;
  const LimitOptions limits_;
  std::atomic<uint64_t> next_id_;
  std::unordered_map<uint64_t, Entry> entries_;
  std::map<std::string, int64_t> jobs_by_user_;
  JobHistory history_;
  int64_t submitted_ = 0;
  std::atomic<int64_t> request_bytes_ = 0;
  // One timer serves all deadlines, since a timer cannot be cancelled when its job ends.
  std::set<std::pair<Clock::time_point, uint64_t>> deadlines_;
  Clock::time_point timer_ = Clock::time_point::max();
  bool closed_ = false;
};

}  // namespace gpuyard::server
