#include "server/detached/detached_jobs.h"

#include <absl/strings/str_cat.h>

#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/detached/attempt.h"
#include "server/detached/job_listing.h"

namespace gpuyard::server {
namespace {

// These two bound the memory of requests that are being read, and the work of one action.
constexpr int32_t kMostLoading = 32;
constexpr size_t kMostRowsPerWrite = 256;
// Of --request-memory, for the requests of jobs that wait.
constexpr int64_t kHeldShare = 8;
// A job that has been cut short this often may be what stops the server. Such jobs go one at a
// time, so that the guilty one alone runs out of attempts.
constexpr int32_t kSuspectAttempts = 3;
constexpr int32_t kMaxAttempts = 10;
constexpr std::chrono::seconds kRetryPause{1};

}  // namespace

DetachedJobs::DetachedJobs(const Parts& parts)
    : parts_(parts),
      model_restorer_(parts.models, parts.store.disk()),
      most_held_bytes_(parts.jobs.limits().request_memory / kHeldShare) {
  for (const auto& [number, job] : parts_.store.jobs()) {
    if (job.end_time.has_value()) continue;
    parts_.jobs.Add(number, job.owner, job.id);
    to_load_.push_back(number);
  }
  std::ranges::stable_sort(to_load_, std::greater(),
                           [this](uint64_t number) { return parts_.store.Find(number)->priority; });
}

void DetachedJobs::Start() {
  started_ = true;
  parts_.store.Start();
  WriteRows();
  ReloadInRotation();
}

void DetachedJobs::Add(StoredJob job, uint64_t number, Done on_stored) {
  parts_.store.Add(std::move(job), number,
                   [this, number, on_stored = std::move(on_stored)](const absl::Status& status) {
                     if (status.ok()) Load(number);
                     on_stored(status);
                   });
}

void DetachedJobs::Stop(const Caller& caller, const std::string& id, Disposal disposal,
                        const Done& done) {
  const absl::StatusOr<FoundJob> found = FindJob(*this, caller, id);
  if (!found.ok()) return done(found.status());
  const auto& [number, owner] = *found;
  const bool deletes = disposal == Disposal::kDelete;
  if (owner != caller.user)
    LogAdminAction(caller.user, deletes ? "delete job" : "cancel job", id, owner);
  const absl::Status cause = MakeError(absl::StatusCode::kCancelled, "JOB_CANCELLED",
                                       absl::StrCat(caller.user, " cancelled the job"));
  JobStore& store = parts_.store;
  const DetachedJob* job = store.Find(number);
  if (job == nullptr) {
    parts_.jobs.Cancel(number, cause);
    return done(absl::OkStatus());
  }
  // An owner who stops a job has no need to fetch the news of that.
  const bool knows_its_end = owner == caller.user && !job->end_time.has_value();
  deletes ? store.Delete(number, cause, done) : store.Cancel(number, cause, done);
  if (knows_its_end) store.NoteFetched(number);
  job->in_flight ? parts_.jobs.Cancel(number, cause) : parts_.jobs.Remove(number);
}

void DetachedJobs::OnLoaded() {
  --loading_;
  WriteRows();
}

void DetachedJobs::SetExcused(uint64_t number, bool excused) {
  DetachedJob& job = *parts_.store.Edit(number);
  if (std::exchange(job.attempt_excused, excused) == excused) return;
  job.excused += excused ? 1 : -1;
  changed_rows_.insert(number);
  WriteRows();
}

// Jobs that were sent with the same graph share it, so it counts once.
std::shared_ptr<void> DetachedJobs::HoldRequest(std::shared_ptr<const Graph> graph,
                                                int64_t graph_bytes, int64_t input_bytes) {
  const int64_t more = input_bytes + (holders_of_graph_.contains(graph.get()) ? 0 : graph_bytes);
  if (more >= kLeastCountedRequestBytes && held_bytes_ > 0 &&
      held_bytes_ + more > most_held_bytes_) {
    return nullptr;
  }
  held_bytes_ += more;
  ++holders_of_graph_[graph.get()];
  return {this, [graph = std::move(graph), graph_bytes, input_bytes](DetachedJobs* jobs) {
            jobs->held_bytes_ -= input_bytes;
            if (--jobs->holders_of_graph_[graph.get()] == 0) {
              jobs->holders_of_graph_.erase(graph.get());
              jobs->held_bytes_ -= graph_bytes;
            }
          }};
}

void DetachedJobs::Finish(uint64_t number, JobStore::Outcome outcome) {
  parts_.store.Finish(number, std::move(outcome));
  EndAttempt(number);
}

void DetachedJobs::Retry(uint64_t number, std::string cause, std::optional<Clock::duration> pause) {
  SetExcused(number, pause.has_value());
  parts_.store.Report(number, {.waiting_for = std::move(cause)});
  LoadAfter(pause.value_or(Clock::duration()), number);
  EndAttempt(number);
}

void DetachedJobs::Unload(uint64_t number, int64_t bytes) {
  SetExcused(number, false);
  DetachedJob& job = *parts_.store.Edit(number);
  --job.attempts;
  job.progress.queue_position = 0;
  changed_rows_.insert(number);
  unloaded_.emplace_back(number, bytes);
  EndAttempt(number);
}

void DetachedJobs::Load(uint64_t number) {
  to_load_.push_back(number);
  WriteRows();
}

void DetachedJobs::LoadAfter(Clock::duration pause, uint64_t number) {
  parts_.executor.PostAfter(pause, [this, number] { Load(number); });
}

bool DetachedJobs::Begin(uint64_t number) {
  DetachedJob* job = parts_.store.Edit(number);
  if (job == nullptr || job->end_time.has_value()) return false;
  const int32_t cut_short = job->attempts - job->excused;
  if (cut_short >= kMaxAttempts) {
    parts_.store.Finish(
        number,
        {MakeError(absl::StatusCode::kAborted, "TOO_MANY_ATTEMPTS",
                   absl::StrCat("the job was cut short ", cut_short,
                                " times, and may be the cause; the server's log says more"))});
    parts_.jobs.Remove(number);
    return false;
  }
  // A job whose result found no room does not run again until there is some.
  if (!parts_.store.Grow(number, job->wanted_disk_bytes).ok()) {
    LoadAfter(kRetryPause, number);
    return false;
  }
  if (cut_short >= kSuspectAttempts) {
    if (std::exchange(suspect_in_flight_, true)) {
      suspects_.push_back(number);
      return false;
    }
    job->suspect = true;
  }
  job->in_flight = true;
  job->attempt_excused = false;
  ++job->attempts;
  ++in_flight_;
  ++loading_;
  return true;
}

// One write is under way at a time, so that thousands of jobs do not hold up the database.
void DetachedJobs::WriteRows() {
  if (writing_ || !started_) return;
  std::vector<uint64_t> begun;
  while (!to_load_.empty() && loading_ < kMostLoading && !parts_.jobs.closed()) {
    if (Begin(to_load_.front())) begun.push_back(to_load_.front());
    to_load_.pop_front();
  }
  std::vector<uint64_t> rows = begun;
  while (!changed_rows_.empty() && rows.size() < kMostRowsPerWrite) {
    rows.push_back(changed_rows_.extract(changed_rows_.begin()).value());
  }
  if (rows.empty()) return;
  writing_ = true;
  parts_.store.Save(rows, [this, begun = std::move(begun)](const absl::Status& status) {
    for (const uint64_t number : begun) {
      if (status.ok()) {
        StartAttempt(*this, *parts_.store.Find(number));
      } else {
        --loading_;
        Retry(number, absl::StrCat("waiting for the disk: ", status.message()), kRetryPause);
      }
    }
    writing_ = false;
    WriteRows();
  });
}

void DetachedJobs::EndAttempt(uint64_t number) {
  DetachedJob& job = *parts_.store.Edit(number);
  job.in_flight = false;
  --in_flight_;
  if (job.end_time.has_value()) parts_.jobs.Remove(number);
  if (std::exchange(job.suspect, false)) {
    suspect_in_flight_ = false;
    to_load_.insert(to_load_.end(), suspects_.begin(), suspects_.end());
    suspects_.clear();
  }
  ReloadThoseThatFit();
  WriteRows();
}

void DetachedJobs::ReloadThoseThatFit() {
  // Those that are on their way may take the room.
  if (!to_load_.empty() || loading_ > 0) return;
  int64_t bytes = held_bytes_;
  while (!unloaded_.empty() &&
         (bytes == 0 || bytes + unloaded_.front().second <= most_held_bytes_)) {
    bytes += unloaded_.front().second;
    to_load_.push_back(unloaded_.front().first);
    unloaded_.pop_front();
  }
}

// What an unloaded job waited for may come free while the jobs in memory still wait.
void DetachedJobs::ReloadInRotation() {
  ReloadThoseThatFit();
  if (!unloaded_.empty()) {
    to_load_.push_back(unloaded_.front().first);
    unloaded_.pop_front();
  }
  WriteRows();
  parts_.executor.PostAfter(kRetryPause, [this] { ReloadInRotation(); });
}

}  // namespace gpuyard::server
