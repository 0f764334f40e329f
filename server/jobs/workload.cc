#include "server/jobs/workload.h"

#include <algorithm>
#include <cmath>

namespace gpuyard::server {
namespace {

// Less queued work than this could not repay a new plan.
constexpr double kNegligibleBacklog = 2 * kHandOverSeconds;
// Enough to decide a tie, and too little to decide anything else.
constexpr double kTieBreak = 1e-9;

// To a power of two times `unit`, up to `most` times it.
double Coarsen(double seconds, double unit, double most) {
  if (seconds < unit / 4) return 0;
  return unit * std::min(std::exp2(std::round(std::log2(seconds / unit))), most);
}

}  // namespace

Workload::Workload(size_t devices)
    : lane_seconds_(devices),
      backlog_(devices),
      job_counts_(devices),
      longest_stage_(devices),
      last_added_(devices) {}

void Workload::Add(Job& job) {
  ++added_;
  job.seconds_total = 0;
  job.work.resize(backlog_.size());
  for (int32_t i = 0; i < std::ssize(job.plan().stages); ++i) {
    const Stage& stage = job.plan().stages[i];
    Job::Work work{.stages = job.plan().Repeats(i) ? job.request.repeat : 1};
    job.seconds_total += work.seconds[static_cast<size_t>(stage.lane)] =
        static_cast<double>(work.stages) * stage.seconds;
    Count(job, stage.device, work, 1);
    last_added_[stage.device] = added_;
    longest_stage_[stage.device] = std::max(longest_stage_[stage.device], stage.seconds);
  }
}

void Workload::StageEnded(Job& job, const Stage& stage, int64_t times) {
  Job::Work work{.stages = times};
  work.seconds[static_cast<size_t>(stage.lane)] = stage.seconds * static_cast<double>(times);
  Count(job, stage.device, work, -1);
}

void Workload::Remove(Job& job) {
  for (int32_t device = 0; device < std::ssize(job.work); ++device) {
    if (job.work[device].stages > 0) Count(job, device, Job::Work(job.work[device]), -1);
  }
}

void Workload::Count(Job& job, int32_t device, const Job::Work& work, int sign) {
  Job::Work& left = job.work[device];
  if (left.stages == 0) ++job_counts_[device];
  left.stages += sign * work.stages;
  for (size_t lane = 0; lane < kLaneCount; ++lane) {
    left.seconds[lane] += sign * work.seconds[lane];
    lane_seconds_[device][lane] += sign * work.seconds[lane];
  }
  if (left.stages == 0 && --job_counts_[device] == 0) {
    lane_seconds_[device] = {};  // Clears rounding errors.
    longest_stage_[device] = 0;
  }
  backlog_[device] = std::max(0.0, std::ranges::max(lane_seconds_[device]));
}

std::vector<double> Workload::Picture(const Machine& machine, double own_seconds,
                                      int64_t repeat) const {
  if (std::ranges::max(backlog_) < kNegligibleBacklog) return {};
  std::vector<double> picture(backlog_.size());
  const double unit = std::max(own_seconds, 4 * kNegligibleBacklog);
  for (const bool gpus : {true, false}) {
    PictureOfType(machine, gpus, unit, 1 / static_cast<double>(repeat), picture);
  }
  if (std::ranges::max(picture) == 0) picture.clear();
  return picture;
}

// What all have queued says only whether they are idle. It is the differences that decide.
void Workload::PictureOfType(const Machine& machine, bool gpus, double unit, double scale,
                             std::vector<double>& picture) const {
  std::vector<int32_t> usable;
  for (int32_t i = 0; i < std::ssize(machine.devices); ++i) {
    const DeviceModel& device = machine.devices[i];
    if (device.is_gpu == gpus && device.takes_jobs()) usable.push_back(i);
  }
  const auto backlog_of = [&](int32_t device) { return scale * backlog_[device]; };
  if (usable.empty() || backlog_of(std::ranges::max(usable, {}, backlog_of)) == 0) return;
  const double least = backlog_of(std::ranges::min(usable, {}, backlog_of));
  for (const int32_t device : usable) {
    picture[device] = Coarsen(least, unit, 2) + Coarsen(backlog_of(device) - least, unit, 1024);
  }
  // Equals take turns, but a GPU that has had no job is not woken just for that.
  const int32_t next = std::ranges::min(usable, {}, [&](int32_t device) {
    return std::tuple(picture[device], last_added_[device] == 0, backlog_[device],
                      last_added_[device]);
  });
  for (const int32_t device : usable) {
    if (device != next) picture[device] += kTieBreak;
  }
}

// Each of its stages may wait for one of every other job's.
double Workload::DelayOf(const Plan& plan, double own_seconds) const {
  double delay = 0;
  for (const Stage& stage : plan.stages) {
    const double turns = job_counts_[stage.device] * (own_seconds + longest_stage_[stage.device]);
    delay = std::max(delay, std::min(backlog_[stage.device], turns));
  }
  return delay;
}

}  // namespace gpuyard::server
