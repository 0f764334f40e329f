#pragma once

#include <functional>

#include "server/costs/cost_model.h"
#include "server/jobs/fair_queue.h"
#include "server/jobs/workload.h"

namespace gpuyard::server {

// Sends admitted jobs' stages to the workers as they become ready. Jobs take turns on a lane, a
// stage at a time, by priority and then by the time that their users have had on it.
// Use it only from the executor's actions.
class Dispatcher {
 public:
  struct Events {
    // Its feeds have arrived and its stages have all ended.
    std::function<void(const JobRef&)> on_done;
    // It must be halted or withdrawn.
    std::function<void(const JobRef&, const Stage&, const StageDone&)> on_failed;
    // The stage has brought a piece of a large output to the host.
    std::function<void(const JobRef&, const Stage&)> on_piece_downloaded;
  };

  // A job whose first stage has yet to get its turn.
  struct Queued {
    JobRef job;
    int32_t device;
    int32_t position;  // From 1.
  };

  Dispatcher(Executor& executor, Pool& pool, CostModel& costs, Workload& workload,
             const Machine& machine, uint64_t nonce_seed, Events events);

  // For a job whose memory is reserved.
  void Start(const JobRef& job);
  void FeedPartArrived(const JobRef& job, int32_t feed, int64_t first_bytes);
  void FeedArrived(const JobRef& job, int32_t feed);

  // Sends no more of its stages. `on_still` runs once those that were sent have ended and the job's
  // memory is at rest, unless the job finishes first.
  void Halt(const JobRef& job, Action on_still);
  void Resume(const JobRef& job);
  // For a job that has finished, however far it came.
  void Withdraw(Job& job);

  std::vector<Queued> ListQueued() const;

 private:
  struct Turn {
    JobRef job;
    int32_t stage;
  };

  struct LaneQueue {
    FairQueue<Turn> ready{std::chrono::seconds(1)};
    int32_t sent = 0;
    double sent_seconds = 0;
    JobRef last_sent;  // While it is unanswered.

    bool HasRoomFor(const Job& job) const;
  };

  LaneQueue& QueueOf(const Stage& stage);
  // Ends one of a stage's waits.
  void Unblock(const JobRef& job, int32_t stage);
  // Ends the waits of the stages that need no more than these first bytes of the feed.
  void UnblockReaders(const JobRef& job, int32_t feed, int64_t first_bytes);
  void Enqueue(const JobRef& job, int32_t stage);
  // Moves its ready stages from the lanes' queues to its own list.
  void Hold(Job& job);
  void SendReady();
  void Send(const JobRef& job, int32_t index);
  void CountAsSent(const JobRef& job, const Stage& stage);
  void OnDone(const JobRef& job, int32_t index, const StageDone& done);
  void Account(Job& job, int32_t index, const StageDone& done);
  void StartPart(const JobRef& job, Job::Attempt::Part part);
  // Goes on to the job's next part, or ends it, if it has nothing left to wait for.
  void Advance(const JobRef& job);

  Executor& executor_;
  Pool& pool_;
  CostModel& costs_;
  Workload& workload_;
  const Machine& machine_;
  const uint64_t nonce_seed_;
  const Events events_;
  std::vector<LaneQueue> queues_;
};

}  // namespace gpuyard::server
