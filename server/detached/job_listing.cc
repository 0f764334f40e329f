#include "server/detached/job_listing.h"

#include <ranges>

#include "common/text.h"
#include "server/auth/identity.h"
#include "server/service/paging.h"
#include "server/service/to_proto.h"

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

void WriteRecord(const JobRecord& job, const DetachedJobs& jobs, const Caller& caller,
                 v1::Job& message) {
  message.set_owner(job.owner);
  message.set_state(JobStateName(job));
  if (job.state == JobRecord::State::kWaiting) message.set_state_cause(job.waiting_for);
  if (!job.status.ok()) message.set_state_cause(FailureText(job.status, job.owner, caller));
  message.set_priority(job.priority);
  message.set_queue_position(job.queue_position);
  for (const int32_t device : job.devices) {
    message.add_devices(jobs.parts().machine.devices[device].name);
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

// `record` is the job table's, and is null only for a detached job.
void WriteJob(uint64_t number, const JobRecord* record, const DetachedJobs& jobs,
              const Caller& caller, v1::Job& message) {
  const DetachedJob* job = jobs.parts().store.Find(number);
  message.set_id(job != nullptr ? job->id : jobs.parts().jobs.NameOf(number));
  const bool is_active = record != nullptr && record->state != JobRecord::State::kEnded;
  if (job == nullptr || is_active) WriteRecord(*record, jobs, caller, message);
  if (job == nullptr) return;
  if (!is_active) {
    WriteRecord(RecordOfDetached(*job), jobs, caller, message);
    message.mutable_devices()->Assign(job->devices.begin(), job->devices.end());
    if (record != nullptr) message.set_fallback_cause(record->fallback_cause);
  }
  *message.mutable_create_time() = ToTimestamp(job->create_time);
  message.set_detached(true);
  message.set_attempts(job->attempts);
  const std::optional<WallTime> expiry = jobs.parts().store.ExpiryOf(*job);
  if (job->end_stored && expiry.has_value()) *message.mutable_expire_time() = ToTimestamp(*expiry);
}

}  // namespace

// A token is the last number of the page before, so that new jobs shift nothing.
absl::Status WriteJobs(const DetachedJobs& jobs, const Caller& caller,
                       const v1::ListJobsRequest& request, v1::ListJobsResponse& response) {
  ASSIGN_OR_RETURN(const size_t page_size, ReadPageSize(request.page_size()));
  uint64_t before = UINT64_MAX;
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &before)) {
    return InvalidArgument("INVALID_REQUEST", "page_token did not come from ListJobs");
  }
  const JobStore& store = jobs.parts().store;
  std::map<uint64_t, const JobRecord*, std::greater<>> records;
  for (auto next = std::reverse_iterator(store.jobs().lower_bound(before));
       next != store.jobs().rend() && records.size() <= page_size; ++next) {
    const DetachedJob& job = next->second;
    if (job.stored && !(request.active_only() && job.end_stored)) records[job.number] = nullptr;
  }
  if (!request.active_only()) {
    for (const JobRecord* job : jobs.parts().jobs.history().Jobs()) {
      // A detached job leaves the list when it expires.
      if (!job->detached || store.Find(job->id) != nullptr) records[job->id] = job;
    }
  }
  const std::vector<JobRecord> active = jobs.parts().jobs.List();
  for (const JobRecord& job : active) records[job.id] = &job;

  for (auto next = records.upper_bound(before); next != records.end(); ++next) {
    if (static_cast<size_t>(response.jobs_size()) == page_size) {
      response.set_next_page_token(absl::StrCat(std::prev(next)->first));
      break;
    }
    WriteJob(next->first, next->second, jobs, caller, *response.add_jobs());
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

absl::StatusOr<FoundJob> FindJob(const DetachedJobs& jobs, const Caller& caller,
                                 const std::string& id) {
  FoundJob found;
  if (const DetachedJob* job = jobs.parts().store.Find(id)) {
    found = {job->number, OwnsDetachedJob(caller, job->owner) ? caller.user : job->owner};
  } else if (const std::optional<uint64_t> number = jobs.parts().jobs.IdOf(id);
             number.has_value() && caller.identity != Identity::kNone) {
    const std::optional<JobRecord> record = jobs.parts().jobs.Find(*number);
    if (record.has_value() && !record->detached) found = {*number, record->owner};
  }
  if (found.owner.empty() || (found.owner != caller.user && !caller.is_admin())) {
    return JobNotFound(id);
  }
  return found;
}

const DetachedJob* FindJobOfRequest(const DetachedJobs& jobs, const Caller& caller,
                                    const std::string& request_id) {
  const DetachedJob* own = jobs.parts().store.FindRequest(caller.user, request_id);
  if (own != nullptr || !OwnsDetachedJob(caller, kAnonymous)) return own;
  return jobs.parts().store.FindRequest(std::string(kAnonymous), request_id);
}

absl::StatusOr<uint64_t> FindJobToFetch(const DetachedJobs& jobs, const Caller& caller,
                                        const std::string& id) {
  ASSIGN_OR_RETURN(const FoundJob found, FindJob(jobs, caller, id));
  if (found.owner != caller.user) return JobNotFound(id);
  if (jobs.parts().store.Find(found.number) != nullptr) return found.number;
  return MakeError(absl::StatusCode::kFailedPrecondition, "JOB_NOT_DETACHED",
                   absl::StrCat("job ", id,
                                " was run, not submitted, so its result went to "
                                "its own client and was not kept"),
                   {{"job", id}});
}

void GetJob(const DetachedJobs& jobs, const Caller& caller, const v1::GetJobRequest& request,
            v1::GetJobResponse& response, const Done& done) {
  if (!request.id().empty() || request.request_id().empty()) {
    const absl::StatusOr<FoundJob> found = FindJob(jobs, caller, request.id());
    if (found.ok()) *response.mutable_job() = DescribeJob(jobs, caller, found->number);
    return done(found.status());
  }
  const DetachedJob* job = FindJobOfRequest(jobs, caller, request.request_id());
  if (job == nullptr) {
    return done(MakeError(absl::StatusCode::kNotFound, "JOB_NOT_FOUND",
                          absl::StrCat("you have no job with the request id ",
                                       Quote(request.request_id()), " on this server"),
                          {{"request_id", request.request_id()}}));
  }
  if (!job->stored) {
    return jobs.parts().store.AfterPendingWrites([&jobs, caller, &request, &response, done] {
      GetJob(jobs, caller, request, response, done);
    });
  }
  *response.mutable_job() = DescribeJob(jobs, caller, job->number);
  done(absl::OkStatus());
}

v1::Job DescribeJob(const DetachedJobs& jobs, const Caller& caller, uint64_t number) {
  const std::optional<JobRecord> record = jobs.parts().jobs.Find(number);
  v1::Job message;
  WriteJob(number, record.has_value() ? &*record : nullptr, jobs, caller, message);
  return message;
}

}  // namespace gpuyard::server
