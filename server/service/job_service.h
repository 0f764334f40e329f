// The one way in for every job, whichever protocol it came by. Features such as keeping tensors
// wrap this interface.
#pragma once

#include "server/jobs/job_record.h"
#include "server/jobs/request.h"

namespace gpuyard::server {

struct SubmitOptions {
  int64_t request_bytes = 0;  // The memory that the request holds until the job ends.
  // After this long the job fails with JOB_TIMED_OUT, which says what it was waiting for.
  std::optional<Clock::duration> timeout;
};

// For a wrapper that cares only about a job's end.
class ForwardingObserver : public JobObserver {
 public:
  explicit ForwardingObserver(std::shared_ptr<JobObserver> next) : next_(std::move(next)) {}

  void OnWaiting(int32_t position, const std::string& detail) override {
    next_->OnWaiting(position, detail);
  }
  void OnAdmitted(const std::vector<HostBytes>& feeds) override { next_->OnAdmitted(feeds); }
  void OnProgress(const JobProgress& progress) override { next_->OnProgress(progress); }
  void OnPartialOutput(const PartialOutput& output) override { next_->OnPartialOutput(output); }
  bool TakeRecord(const JobRecord& record) override { return next_->TakeRecord(record); }

 protected:
  JobObserver& next() const { return *next_; }

 private:
  const std::shared_ptr<JobObserver> next_;
};

// Use it only from the executor's actions, except for NewId.
class JobService {
 public:
  using OnPlanned = std::function<void(absl::StatusOr<PlannedJob>)>;

  virtual ~JobService() = default;

  // A job has its id before it is submitted, so that it can be cancelled at any moment.
  virtual uint64_t NewId() = 0;
  // A refusal also goes to the observer.
  virtual void Submit(uint64_t id, JobRequest request, const SubmitOptions& options,
                      std::shared_ptr<JobObserver> observer) = 0;
  // These three do nothing for a job that has finished. Telling of a feed's first bytes is
  // optional, and lets a card take them early.
  virtual void FeedPartArrived(uint64_t id, int32_t feed, int64_t first_bytes) = 0;
  virtual void FeedArrived(uint64_t id, int32_t feed) = 0;
  virtual void Cancel(uint64_t id, const absl::Status& cause) = 0;
  // Plans a job as Submit would now, without running it.
  virtual void Plan(JobRequest request, OnPlanned on_planned) = 0;
  // The jobs that have been submitted and have yet to finish, in no order.
  virtual std::vector<JobRecord> List() const = 0;
};

}  // namespace gpuyard::server
