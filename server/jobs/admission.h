#pragma once

#include "server/jobs/fair_queue.h"
#include "server/jobs/gpu_gate.h"

namespace gpuyard::server {

// The queue of jobs that wait for memory, or for a GPU that is withheld. A job gets all its memory
// at once or none, so none can deadlock. What a waiting job needs is earmarked against those behind
// it, so none starves. Use it only from the executor's actions.
class Admission {
 public:
  // A shorter queue is quick to review, and its jobs hear of every change at once.
  static constexpr int32_t kLongQueue = 64;

  struct Events {
    std::function<void(const JobRef&)> admit;  // Its memory is available.
    std::function<void(const JobRef&)> replan;
    std::function<void(const JobRef&, const absl::Status&)> refuse;
  };

  Admission(Executor& executor, Pool& pool, const GpuGate& gate, Mover& mover, const JobTable& jobs,
            const Machine& machine, Events events);

  bool empty() const { return queue_.empty(); }
  bool IsWanted(int32_t memory) const { return !empty() && earmarked_[memory] > 0; }
  std::vector<JobRef> InOrder() const;
  std::string Describe(const Job& job) const;

  // Admits a job that need not queue, or queues it. Returns whether Review is due.
  bool Offer(const JobRef& job);
  // For a job that has finished, however far it came.
  void Withdraw(const JobRef& job);
  // Admits all that can go. With `announce_all`, every other job hears of a change in its place.
  // It stops once it has admitted or replanned kLongQueue jobs, and is then due again.
  void Review(bool announce_all);
  bool is_behind() const { return behind_; }

 private:
  struct Verdict {
    Wait wait;               // Why the job cannot start. A GPU's shortage outranks the host's.
    bool overtakes = false;  // It would take memory that is earmarked for a job ahead of it.
  };

  // Whether a review would change nothing, since a long queue only waits for withheld GPUs.
  bool IsSettled() const;
  bool NeedsNewPlan(const Job& job);
  Verdict Judge(const Job& job);
  // For a job that lacks a memory. It may start moves, have the job planned again, or refuse it.
  void MakeRoom(const JobRef& job);
  bool EvictCaches(int32_t memory, int64_t need);
  void Earmark(const Job& job);
  // The longest that a job may take and still use a memory ahead of `first`, which waits for it.
  double PatienceOf(const Job& first, int32_t memory);
  int64_t IdleBytes(int32_t memory);
  void Refuse(const JobRef& job, int32_t memory, int64_t available, std::string_view cause);
  void Announce(const JobRef& job, Wait before, int32_t position, bool announce_all);

  Executor& executor_;
  Pool& pool_;
  const GpuGate& gate_;
  Mover& mover_;
  const JobTable& jobs_;
  const Machine& machine_;
  const Events events_;
  FairQueue<JobRef> queue_{std::chrono::seconds(10)};
  Clock::time_point last_release_;
  // The length of the queue, if all its jobs waited for withheld GPUs at the last review; or 0.
  int32_t withheld_jobs_ = 0;
  bool behind_ = false;

  // For each memory, as of the last review.
  std::vector<int64_t> earmarked_;
  std::vector<double> patience_;
  std::vector<std::optional<int64_t>> idle_bytes_;
};

}  // namespace gpuyard::server
