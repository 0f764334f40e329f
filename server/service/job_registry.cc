#include "server/service/job_registry.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/base/shutting_down.h"

namespace gpuyard::server {
namespace {

// Ending overdue jobs lists the whole queue, so those that are due close together end together.
constexpr std::chrono::milliseconds kLeastTimerPeriod{20};

}  // namespace

JobRegistry::JobRegistry(Executor& executor, Scheduler& scheduler, Setup setup)
    : executor_(executor),
      scheduler_(scheduler),
      name_prefix_(std::move(setup.name_prefix)),
      limits_(setup.limits),
      next_id_(setup.first_id),
      history_([this](uint64_t id) { return NameOf(id); }) {
  scheduler_.Subscribe([this](const JobRecord& job) { history_.Add(job); });
  scheduler_.SetOnJobFinished([this](uint64_t id) { OnFinished(id); });
}

void JobRegistry::Submit(uint64_t id, JobRequest request, const SubmitOptions& options,
                         std::shared_ptr<JobObserver> observer) {
  const absl::Status entered = Enter(id, request, options);
  if (!entered.ok()) return observer->OnFinished(entered);
  scheduler_.Submit(id, std::move(request), std::move(observer));
}

absl::Status JobRegistry::Enter(uint64_t id, JobRequest& request, const SubmitOptions& options) {
  if (closed_) return ShuttingDown();
  if (!request.detached) RETURN_IF_ERROR(Accept(id, request, options.request_bytes));
  Entry& entry = entries_.at(id);
  entry.submitted = true;
  entry.detached = request.detached;
  ++submitted_;
  if (options.timeout.has_value()) {
    const Clock::time_point deadline = executor_.Now() + *options.timeout;
    entry.deadline = deadline;
    entry.feeds_left = std::ranges::count_if(request.inputs, IsStreamed);
    deadlines_.emplace(deadline, id);
    ArmTimer(deadline);
  }
  return absl::OkStatus();
}

void JobRegistry::FeedPartArrived(uint64_t id, int32_t feed, int64_t first_bytes) {
  scheduler_.FeedPartArrived(id, feed, first_bytes);
}

void JobRegistry::FeedArrived(uint64_t id, int32_t feed) {
  if (const auto found = entries_.find(id); found != entries_.end()) --found->second.feeds_left;
  scheduler_.FeedArrived(id, feed);
}

void JobRegistry::Cancel(uint64_t id, const absl::Status& cause) { scheduler_.Cancel(id, cause); }

void JobRegistry::Plan(JobRequest request, OnPlanned on_planned) {
  scheduler_.PlanOnly(std::move(request), std::move(on_planned));
}

std::vector<JobRecord> JobRegistry::List() const { return scheduler_.ActiveJobs(); }

absl::Status JobRegistry::CheckLimits(const Caller& caller) const {
  if (closed_) return ShuttingDown();
  const auto own = caller.is_admin() ? jobs_by_user_.end() : jobs_by_user_.find(caller.user);
  if (own != jobs_by_user_.end() && own->second >= limits_.quota_jobs) {
    return TryLater("QUOTA_EXCEEDED", "quota_jobs",
                    absl::StrCat(caller.user, " has ", own->second,
                                 " jobs waiting or running, which is the quota (--quota-jobs)"));
  }
  if (std::ssize(entries_) < limits_.max_jobs) return absl::OkStatus();
  return TryLater(
      "OVERLOADED", "max_jobs",
      absl::StrCat("the server has ", entries_.size(), " jobs, which is the limit (--max-jobs)"));
}

void JobRegistry::Add(uint64_t id, const std::string& owner, std::string name) {
  entries_.emplace(id, Entry{owner, std::move(name)});
  ++jobs_by_user_[owner];
}

void JobRegistry::Remove(uint64_t id) {
  const auto entry = entries_.extract(id);
  if (entry.empty()) return;
  const auto own = jobs_by_user_.find(entry.mapped().owner);
  if (--own->second == 0) jobs_by_user_.erase(own);
}

std::string JobRegistry::NameOf(uint64_t id) const {
  const auto found = entries_.find(id);
  if (found != entries_.end() && !found->second.name.empty()) return found->second.name;
  return absl::StrCat(name_prefix_, id);
}

std::optional<uint64_t> JobRegistry::IdOf(std::string_view name) const {
  uint64_t id = 0;
  if (absl::SimpleAtoi(absl::StripPrefix(name, name_prefix_), &id) && NameOf(id) == name) return id;
  return std::nullopt;
}

std::optional<JobRecord> JobRegistry::Find(uint64_t id) const {
  if (const auto found = entries_.find(id); found != entries_.end() && found->second.submitted) {
    for (JobRecord& job : List()) {
      if (job.id == id) return std::move(job);
    }
  }
  for (const JobRecord* job : history_.Jobs()) {
    if (job->id == id) return *job;
  }
  return std::nullopt;
}

absl::Status JobRegistry::Accept(uint64_t id, JobRequest& request, int64_t request_bytes) {
  RETURN_IF_ERROR(CheckLimits(request.caller));
  if (request_bytes >= kLeastCountedRequestBytes) {
    if (request_bytes_ > 0 && request_bytes_ + request_bytes > limits_.request_memory) {
      return TryLater("OVERLOADED", "request_memory",
                      absl::StrCat("the requests of queued jobs would take more than ",
                                   BytesText(limits_.request_memory), " (--request-memory)"));
    }
    request_bytes_ += request_bytes;
    request.claim = std::shared_ptr<void>(this, [request_bytes](JobRegistry* registry) {
      registry->request_bytes_ -= request_bytes;
    });
  }
  if (!request.caller.is_admin()) request.resident_quota = limits_.quota_resident;
  Add(id, request.caller.user);
  return absl::OkStatus();
}

void JobRegistry::OnFinished(uint64_t id) {
  const auto found = entries_.find(id);
  // The server's own copies of tensors are not in the table.
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  entry.submitted = false;
  --submitted_;
  if (entry.deadline.has_value()) deadlines_.erase({*entry.deadline, id});
  if (!entry.detached) Remove(id);
}

void JobRegistry::ArmTimer(Clock::time_point time) {
  if (time >= timer_) return;
  timer_ = time;
  executor_.PostAfter(time - executor_.Now(), [this, time] {
    // An earlier deadline may have taken this timer's place.
    if (time == timer_) EndOverdue();
  });
}

void JobRegistry::EndOverdue() {
  const Clock::time_point now = executor_.Now();
  if (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    for (const JobRecord& job : List()) {
      const auto found = entries_.find(job.id);
      if (found == entries_.end()) continue;
      const std::optional<Clock::time_point> deadline = found->second.deadline;
      if (deadline.has_value() && *deadline <= now) Cancel(job.id, TimeoutError(job));
    }
  }
  timer_ = Clock::time_point::max();
  if (!deadlines_.empty()) ArmTimer(std::max(deadlines_.begin()->first, now + kLeastTimerPeriod));
}

absl::Status JobRegistry::TimeoutError(const JobRecord& job) const {
  std::string doing = job.waiting_for;
  if (doing.empty() && entries_.at(job.id).feeds_left > 0)
    doing = "waiting for its inputs to arrive";
  ErrorFieldMap fields = {{"job", NameOf(job.id)},
                          {"state", doing.empty() ? "running" : "waiting"}};
  if (doing.empty()) {
    doing = "running";
    std::string_view separator = " on ";
    for (const int32_t device : job.devices) {
      absl::StrAppend(&doing, std::exchange(separator, " and "),
                      scheduler_.machine().devices[device].name);
    }
    absl::StrAppend(&doing, ", ", static_cast<int>(100 * job.fraction), "% done");
  } else {
    fields["waiting_for"] = absl::StripPrefix(doing, "waiting for ");
  }
  return MakeError(absl::StatusCode::kDeadlineExceeded, "JOB_TIMED_OUT",
                   absl::StrCat("the job timed out while ", doing), fields);
}

}  // namespace gpuyard::server
