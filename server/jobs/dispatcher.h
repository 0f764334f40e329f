#pragma once

#include <deque>
#include <functional>

#include "server/jobs/job.h"
#include "server/pool/pool.h"

namespace gpuyard::server {

// Sends admitted jobs' stages to the workers as they become ready, and keeps count of the work that
// is queued on each device. Jobs take turns on a lane, a stage at a time.
// Use it only from the executor's actions.
class Dispatcher {
 public:
  // Gets a job whose feeds have arrived and whose stages have all ended, or one has failed.
  using OnEnded = std::function<void(const std::shared_ptr<Job>&, const absl::Status&)>;

  Dispatcher(Pool& pool, const Machine& machine, uint64_t nonce_seed, OnEnded on_ended);

  // For each device.
  const std::vector<double>& backlog() const { return backlog_; }
  const std::vector<int32_t>& job_counts() const { return job_counts_; }

  // Counts a planned job's work as queued, so that the next is placed around it.
  void Expect(Job& job);
  // For a job whose memory is reserved.
  void Start(const std::shared_ptr<Job>& job);
  void FeedArrived(const std::shared_ptr<Job>& job, int32_t feed);
  // For a job that has finished, however far it came.
  void Withdraw(Job& job);

 private:
  struct LaneQueue {
    std::deque<std::pair<std::shared_ptr<Job>, int32_t>> ready;
    int32_t sent = 0;
    double sent_seconds = 0;
  };

  LaneQueue& QueueOf(const Stage& stage);
  // Ends one of a stage's waits.
  void Unblock(const std::shared_ptr<Job>& job, int32_t stage);
  void SendReady();
  void Send(const std::shared_ptr<Job>& job, int32_t index);
  void OnDone(const std::shared_ptr<Job>& job, int32_t index, const StageDone& done);
  void StartPart(const std::shared_ptr<Job>& job, Job::Part part);
  // Goes on to the job's next part, or ends it, if it has nothing left to wait for.
  void Advance(const std::shared_ptr<Job>& job);
  void Discount(Job& job, int32_t device, double seconds, int64_t stages);
  absl::Status ErrorFor(const Job& job, const Stage& stage, const StageDone& done) const;

  Pool& pool_;
  const Machine& machine_;
  const uint64_t nonce_seed_;
  const OnEnded on_ended_;
  std::vector<LaneQueue> queues_;
  std::vector<double> backlog_;
  std::vector<int32_t> job_counts_;
};

}  // namespace gpuyard::server
