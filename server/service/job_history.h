#pragma once

#include <deque>
#include <functional>

#include "server/jobs/job_record.h"

namespace gpuyard::server {

// "waiting", "running", "done", "failed" or "cancelled".
std::string_view JobStateName(const JobRecord& job);

// Whether a job that has ended was long, failed or fell to the CPU.
bool IsNotable(const JobRecord& job);

// Remembers and logs the jobs that have ended. Use it only from the executor's actions.
class JobHistory {
 public:
  static constexpr size_t kRecent = 500;
  static constexpr size_t kNotable = 500;

  // `name` gives a job's id as clients know it.
  explicit JobHistory(std::function<std::string(uint64_t)> name) : name_(std::move(name)) {}

  void Add(const JobRecord& job);

  // In no order.
  std::vector<const JobRecord*> Jobs() const;

 private:
  void LogEnd(const JobRecord& job, bool notable) const;

  const std::function<std::string(uint64_t)> name_;
  // A ring, whose entries keep their storage, so that a small job allocates nothing here.
  std::vector<JobRecord> recent_;
  size_t next_ = 0;
  // Those that were long, failed or fell to the CPU, which no stream of small jobs pushes out.
  std::deque<JobRecord> notable_;
};

}  // namespace gpuyard::server
