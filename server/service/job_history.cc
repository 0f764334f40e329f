#include "server/service/job_history.h"

#include "gpuyard/errors.h"
#include "server/base/log.h"

namespace gpuyard::server {
namespace {

constexpr double kLongJobSeconds = 1;

}  // namespace

std::string_view JobStateName(const JobRecord& job) {
  if (job.state == JobRecord::State::kWaiting) return "waiting";
  if (job.state == JobRecord::State::kRunning) return "running";
  if (job.status.ok()) return "done";
  return absl::IsCancelled(job.status) ? "cancelled" : "failed";
}

bool IsNotable(const JobRecord& job) {
  return !job.status.ok() || !job.fallback_cause.empty() ||
         job.wait_seconds + job.run_seconds >= kLongJobSeconds;
}

void JobHistory::Add(const JobRecord& job) {
  const bool notable = IsNotable(job);
  LogEnd(job, notable);
  if (notable) {
    if (notable_.size() == kNotable) notable_.pop_front();
    notable_.push_back(job);
  } else if (recent_.size() < kRecent) {
    recent_.push_back(job);
  } else {
    recent_[next_++ % kRecent] = job;
  }
}

std::vector<const JobRecord*> JobHistory::Jobs() const {
  std::vector<const JobRecord*> jobs;
  jobs.reserve(recent_.size() + notable_.size());
  for (const JobRecord& job : recent_) jobs.push_back(&job);
  for (const JobRecord& job : notable_) jobs.push_back(&job);
  return jobs;
}

void JobHistory::LogEnd(const JobRecord& job, bool notable) const {
  const LogLevel level = notable ? LogLevel::kInfo : LogLevel::kDebug;
  if (!IsLogged(level)) return;
  Log(level, "job ended",
      {{"job", name_(job.id)},
       {"user", job.owner},
       {"state", JobStateName(job)},
       {"nodes", job.nodes},
       {"wait_seconds", job.wait_seconds},
       {"run_seconds", job.run_seconds},
       {"fallback", job.fallback_cause},
       {"reason", ErrorReason(job.status)},
       {"error", job.status.message()}});
}

}  // namespace gpuyard::server
