#pragma once

#include <absl/status/status.h>

#include <string>
#include <vector>

#include "server/base/executor.h"

namespace gpuyard::server {

// A job as listings and metrics see it.
struct JobRecord {
  enum class State : uint8_t { kWaiting, kRunning, kEnded };

  uint64_t id = 0;
  std::string owner;
  bool detached = false;
  State state = State::kWaiting;
  absl::Status status;  // Once it has ended.
  std::string waiting_for;
  int32_t queue_position = 0;  // From 1, while it waits.
  int32_t priority = 0;
  std::vector<int32_t> devices;
  int64_t nodes = 0;
  double fraction = 0;
  Clock::time_point arrival;
  double wait_seconds = 0;
  double run_seconds = 0;
  double predicted_seconds = 0;
  double gpu_seconds = 0;  // Of its kernels, as measured.
  std::string fallback_cause;
};

// Keeps jobs that the scheduler does not have under their own ids, such as calls that wait for a
// batch or run in one. Through this they are listed and cancelled like any other.
class JobHolder {
 public:
  virtual ~JobHolder() = default;

  // Does nothing for a job that it does not hold.
  virtual void CancelHeld(uint64_t id, const absl::Status& cause) = 0;
  // Adds its jobs to the scheduler's, and removes those that only run on their behalf.
  virtual void ListHeld(std::vector<JobRecord>& jobs) const = 0;
  // If a job that has just ended ran on behalf of its jobs, the records of those that end with it.
  virtual std::vector<JobRecord> EndingWith(const JobRecord& ended) const = 0;
};

struct Job;

// All but its state, its status and what it waits for.
JobRecord RecordOf(const Job& job, Clock::time_point now);

}  // namespace gpuyard::server
