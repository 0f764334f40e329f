// What keeps one caller, or all of them, from taking more of the server than it has.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "server/detached/job_book.h"
#include "server/jobs/scheduler.h"

namespace gpuyard::server {

// docs/limits.md gives the flags. Admins have no quotas.
struct LimitOptions {
  int max_jobs = 10'000;
  int max_streams = 10'000;
  int64_t request_memory = int64_t{2} << 30;
  Clock::duration stall_timeout = std::chrono::minutes(2);
  int quota_jobs = 5'000;
  std::optional<int64_t> quota_resident;
};

// Decides whether the server takes one more job. Use it only from the executor's actions.
class JobGate {
 public:
  JobGate(const LimitOptions& options, const Scheduler& scheduler, const JobBook& book)
      : options_(options), scheduler_(scheduler), book_(book) {}

  // Refuses all from now on.
  void Close() { closed_ = true; }
  bool closed() const { return closed_; }

  absl::Status CheckQuota(const Caller& caller) const;
  // For an attached job, whose request holds `bytes` of memory until it ends.
  absl::Status Admit(JobRequest& request, int64_t bytes);

 private:
  const LimitOptions options_;
  const Scheduler& scheduler_;
  const JobBook& book_;
  std::atomic<int64_t> request_bytes_ = 0;
  bool closed_ = false;
};

// Counts the streaming calls, and finds the transfers that have stalled. Thread-safe.
class OpenStreams {
 public:
  using OnStall = std::function<void(const absl::Status&)>;

  // One call's place among them.
  class Ticket {
   public:
    Ticket() = default;
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    // Call these around each read or write that holds memory or disk. If Moved returns false, the
    // call has been left to `on_stall`.
    void Expect() { state_ = State::kWaiting; }
    bool Moved(size_t bytes);

   private:
    friend OpenStreams;
    enum class State : uint8_t { kResting, kWaiting, kStalled };

    OpenStreams* streams_ = nullptr;
    std::list<Ticket*>::iterator place_;
    OnStall on_stall_;
    std::atomic<State> state_ = State::kResting;
    std::atomic<int64_t> waited_seconds_ = 0;
    size_t moved_bytes_ = 0;
  };

  explicit OpenStreams(const LimitOptions& options) : options_(options) {}

  // `on_stall` is null for a call that moves no tensors.
  absl::Status Open(Ticket& ticket, OnStall on_stall = nullptr);
  // Call it once a second.
  void EndStalled();
  bool has_transfers();

 private:
  const LimitOptions options_;
  std::mutex mutex_;
  std::list<Ticket*> tickets_;
};

}  // namespace gpuyard::server
