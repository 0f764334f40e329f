#include "server/rpc/job_listing.h"

#include <absl/strings/strip.h>

#include <ranges>

#include "common/text.h"
#include "server/rpc/identity.h"
#include "server/rpc/services.h"
#include "server/rpc/to_proto.h"

namespace gpuyard::server {
namespace {

// An error's message quotes the graph, which is its owner's business.
std::string FailureText(const absl::Status& status, const std::string& owner,
                        const Caller& caller) {
  if ((caller.user == owner && caller.identity != Identity::kNone) || caller.is_admin()) {
    return std::string(status.message());
  }
  const std::string reason = ErrorReason(status);
  return reason.empty() ? absl::StatusCodeToString(status.code()) : reason;
}

void WriteRecord(const JobRecord& job, const Core& core, const Caller& caller, v1::Job& message) {
  message.set_owner(job.owner);
  message.set_state(JobStateName(job));
  if (job.state == JobRecord::State::kWaiting) message.set_state_cause(job.waiting_for);
  if (!job.status.ok()) message.set_state_cause(FailureText(job.status, job.owner, caller));
  message.set_priority(job.priority);
  message.set_queue_position(job.queue_position);
  for (const int32_t device : job.devices) {
    message.add_devices(core.pool.inventory().devices[device].name);
  }
  message.set_nodes(job.nodes);
  message.set_fraction(job.fraction);
  *message.mutable_create_time() = ToTimestamp(job.arrival);
  message.set_wait_seconds(job.wait_seconds);
  message.set_run_seconds(job.run_seconds);
  message.set_predicted_seconds(job.predicted_seconds);
  message.set_fallback_cause(job.fallback_cause);
}

JobRecord RecordOfDetached(const DetachedJob& job) {
  JobRecord record{.owner = job.owner,
                   .waiting_for = job.progress.waiting_for,
                   .priority = job.priority,
                   .nodes = job.nodes,
                   .fraction = job.progress.fraction,
                   .wait_seconds = ToSeconds(std::chrono::system_clock::now() - job.create_time)};
  if (job.progress.running) record.state = JobRecord::State::kRunning;
  if (!job.end_stored) return record;
  record.state = JobRecord::State::kEnded;
  record.status = job.status;
  record.fraction = job.status.ok() ? 1 : 0;
  record.wait_seconds = job.wait_seconds;
  record.run_seconds = job.run_seconds;
  return record;
}

// `record` is the scheduler's or the history's, and is null only for a detached job.
void WriteJob(uint64_t number, const JobRecord* record, const Core& core, const Caller& caller,
              v1::Job& message) {
  message.set_id(core.JobName(number));
  const DetachedJob* job = core.book.Find(number);
  const bool is_active = record != nullptr && record->state != JobRecord::State::kEnded;
  if (job == nullptr || is_active) WriteRecord(*record, core, caller, message);
  if (job == nullptr) return;
  if (!is_active) {
    WriteRecord(RecordOfDetached(*job), core, caller, message);
    message.mutable_devices()->Assign(job->devices.begin(), job->devices.end());
    if (record != nullptr) message.set_fallback_cause(record->fallback_cause);
  }
  *message.mutable_create_time() = ToTimestamp(job->create_time);
  message.set_detached(true);
  message.set_attempts(job->attempts);
  const std::optional<WallTime> expiry = core.book.ExpiryOf(*job);
  if (job->end_stored && expiry.has_value()) *message.mutable_expire_time() = ToTimestamp(*expiry);
}

// Without the detached jobs that have expired.
std::vector<const JobRecord*> History(const Core& core) {
  std::vector<const JobRecord*> ended = core.monitor.history.Jobs();
  std::erase_if(ended, [&](const JobRecord* job) {
    return job->detached && core.book.Find(job->id) == nullptr;
  });
  return ended;
}

const JobRecord* InHistory(const Core& core, uint64_t number) {
  const std::vector<const JobRecord*> ended = History(core);
  const auto found = std::ranges::find(ended, number, &JobRecord::id);
  return found == ended.end() ? nullptr : *found;
}

}  // namespace

// A token is the last number of the page before, so that new jobs shift nothing.
absl::Status WriteJobs(Core& core, const Caller& caller, const v1::ListJobsRequest& request,
                       v1::ListJobsResponse& response) {
  ASSIGN_OR_RETURN(const size_t page_size, ReadPageSize(request.page_size()));
  uint64_t before = UINT64_MAX;
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &before)) {
    return InvalidArgument("INVALID_REQUEST", "page_token did not come from ListJobs");
  }
  std::map<uint64_t, const JobRecord*, std::greater<>> jobs;
  const auto& detached = core.book.jobs();
  for (auto next = std::reverse_iterator(detached.lower_bound(before));
       next != detached.rend() && jobs.size() <= page_size; ++next) {
    const DetachedJob& job = next->second;
    if (job.stored && !(request.active_only() && job.end_stored)) jobs[job.number] = nullptr;
  }
  if (!request.active_only()) {
    for (const JobRecord* job : History(core)) jobs[job->id] = job;
  }
  const std::vector<JobRecord> active = core.scheduler.ActiveJobs();
  for (const JobRecord& job : active) jobs[job.id] = &job;

  for (auto next = jobs.upper_bound(before); next != jobs.end(); ++next) {
    if (static_cast<size_t>(response.jobs_size()) == page_size) {
      response.set_next_page_token(absl::StrCat(std::prev(next)->first));
      break;
    }
    WriteJob(next->first, next->second, core, caller, *response.add_jobs());
  }
  return absl::OkStatus();
}

absl::Status JobNotFound(const std::string& id) {
  return MakeError(absl::StatusCode::kNotFound, "JOB_NOT_FOUND",
                   absl::StrCat("you have no job ", Quote(id), " on this server; ",
                                id.find('-') != std::string::npos
                                    ? "it may have expired or been deleted"
                                    : "give its whole id, as `gpuyard jobs` shows it"),
                   {{"job", id}});
}

absl::StatusOr<FoundJob> FindJob(Core& core, const Caller& caller, const std::string& id) {
  FoundJob found;
  std::string_view rest = id;
  if (const DetachedJob* job = core.book.Find(id)) {
    found = {job->number, OwnsDetachedJob(caller, job->owner) ? caller.user : job->owner};
  } else if (caller.identity != Identity::kNone &&
             absl::ConsumePrefix(&rest, core.id_prefix + "-j") &&
             absl::SimpleAtoi(rest, &found.number) && core.JobName(found.number) == id) {
    const JobRecord* ended = InHistory(core, found.number);
    const std::string* owner = ended != nullptr ? &ended->owner : core.jobs.OwnerOf(found.number);
    if (owner != nullptr) found.owner = *owner;
  }
  if (found.owner.empty() || (found.owner != caller.user && !caller.is_admin())) {
    return JobNotFound(id);
  }
  return found;
}

const DetachedJob* FindJobOfRequest(const Core& core, const Caller& caller,
                                    const std::string& request_id) {
  const DetachedJob* own = core.book.FindRequest(caller.user, request_id);
  if (own != nullptr || !OwnsDetachedJob(caller, kAnonymous)) return own;
  return core.book.FindRequest(std::string(kAnonymous), request_id);
}

v1::Job DescribeJob(Core& core, const Caller& caller, uint64_t number) {
  std::optional<JobRecord> record;
  if (const std::string* owner = core.jobs.OwnerOf(number)) {
    record = JobRecord{.owner = *owner, .waiting_for = "waiting for its plan"};
    for (JobRecord& job : core.scheduler.ActiveJobs()) {
      if (job.id == number) record = std::move(job);
    }
  }
  v1::Job message;
  WriteJob(number, record.has_value() ? &*record : InHistory(core, number), core, caller, message);
  return message;
}

}  // namespace gpuyard::server
