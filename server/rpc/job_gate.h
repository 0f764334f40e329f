#pragma once

#include <atomic>

#include "server/detached/job_book.h"
#include "server/jobs/scheduler.h"
#include "server/rpc/limits.h"

namespace gpuyard::server {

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

}  // namespace gpuyard::server
