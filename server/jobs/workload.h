#pragma once

#include "server/jobs/job.h"

namespace gpuyard::server {

// The work that is queued on each device. A job counts from when it is planned, long before any
// reading of the device would show it. Use it only from the executor's actions.
class Workload {
 public:
  explicit Workload(size_t devices);

  // For each device: the seconds queued on its fullest lane, and the jobs with work left there.
  const std::vector<double>& backlog() const { return backlog_; }
  const std::vector<int32_t>& job_counts() const { return job_counts_; }

  void Add(Job& job);
  void StageEnded(Job& job, const Stage& stage, int64_t times);
  void Remove(Job& job);

  // The backlog as a job of `own_seconds` that runs `repeat` times sees it, rounded so that like
  // loads give equal pictures and can share a plan. Empty if it is as good as idle.
  std::vector<double> Picture(const Machine& machine, double own_seconds, int64_t repeat) const;

  // How much longer than `own_seconds` a new job will take, as it takes turns with the others.
  double DelayOf(const Plan& plan, double own_seconds) const;

 private:
  void Count(Job& job, int32_t device, const Job::Work& work, int sign);
  void PictureOfType(const Machine& machine, bool gpus, double unit, double scale,
                     std::vector<double>& picture) const;

  std::vector<std::array<double, kLaneCount>> lane_seconds_;
  std::vector<double> backlog_;
  std::vector<int32_t> job_counts_;
  std::vector<double> longest_stage_;  // Since the device was last idle.
  std::vector<uint64_t> last_added_;   // Counts up; 0 for a device that has had no job.
  uint64_t added_ = 0;
};

}  // namespace gpuyard::server
