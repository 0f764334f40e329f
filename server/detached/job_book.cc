#include "server/detached/job_book.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

// The rest wait here, where they take no memory and spend no attempts.
constexpr int32_t kMostInFlightPerUser = 128;
// A job that has been cut short this often may be what stops the server. Such jobs go one at a
// time, so that the guilty one alone runs out of attempts.
constexpr int32_t kSuspectAttempts = 3;
constexpr std::chrono::seconds kStorePause{1};
constexpr std::chrono::days kRetentionAfterFetch{7};
constexpr DiskBudget::Terms kJobDisk = {
    .contents = "detached jobs and their results",
    .flag = "--job-disk",
    .limit = "job_disk",
    .remedy =
        "Their owners can find them with `gpuyard jobs --all`, save and delete one with `gpuyard "
        "result ID --output-dir DIR --delete`, or discard it with `gpuyard cancel ID --delete`. An "
        "admin can discard anyone's, or raise --job-disk."};

WallTime WallNow() { return std::chrono::system_clock::now(); }

}  // namespace

JobBook::JobBook(Executor& executor, Store& store, Setup setup)
    : executor_(executor),
      store_(store),
      options_(setup.options),
      folder_(std::move(setup.folder)),
      node_id_(std::move(setup.node_id)),
      why_off_(std::move(setup.why_off)),
      budget_(kJobDisk, options_.disk_bytes, folder_.parent_path()) {
  for (StoredJob& stored : setup.jobs) {
    DetachedJob& job = Insert(std::move(stored), jobs_.size() + 1);
    job.stored = true;
    job.end_stored = job.end_time.has_value();
    if (job.end_stored) {
      ScheduleExpiry(job);
    } else {
      accounts_[job.owner].queue.emplace(-job.priority, job.number);
    }
  }
  if (why_off_.empty()) RemoveStrayFiles();
}

void JobBook::Start(Runner runner) {
  runner_ = std::move(runner);
  ForgetExpired();
  Dispatch();
}

void JobBook::Close() {
  closed_ = true;
  for (const auto& [number, job] : jobs_) Notify(job);
}

std::filesystem::path JobBook::PathOf(const std::string& id,
                                      const std::string& model_or_part) const {
  return folder_ / absl::StrCat(id, ".", model_or_part);
}

absl::Status JobBook::CheckOpen() const {
  if (why_off_.empty()) return absl::OkStatus();
  return MakeError(absl::StatusCode::kFailedPrecondition, "DETACHED_JOBS_OFF",
                   absl::StrCat("this server cannot store jobs, since ", why_off_,
                                "; use one that has a --state-dir of its own"));
}

bool JobBook::has_room() const {
  return why_off_.empty() && std::ssize(jobs_) < kMaxJobs && budget_.has_room();
}

absl::StatusOr<std::shared_ptr<void>> JobBook::Reserve(const StoredJob& job) {
  if (std::ssize(jobs_) >= kMaxJobs) {
    return MakeError(
        absl::StatusCode::kResourceExhausted, "OVERLOADED",
        absl::StrCat("the server remembers ", kMaxJobs,
                     " detached jobs, which is the limit; `gpuyard doctor` says whose they "
                     "are, and when they expire"),
        {{"limit", "stored_jobs"}, {"retry_after_seconds", "60"}});
  }
  int64_t bytes = job.disk_bytes;
  for (const auto& [model, size] : job.models) bytes += users_of_model_.contains(model) ? 0 : size;
  RETURN_IF_ERROR(WithContext(budget_.CheckRoom(bytes), "cannot store the job"));
  budget_.Add(job.owner, bytes);
  Account* account = &accounts_[job.owner];
  ++account->elsewhere;
  return std::shared_ptr<void>(account, [this, bytes, owner = job.owner](Account* held) {
    executor_.Post([this, bytes, owner, held] {
      budget_.Add(owner, -bytes);
      --held->elsewhere;
    });
  });
}

std::filesystem::path JobBook::KnownModel(const std::string& model) const {
  const auto users = users_of_model_.find(model);
  return users == users_of_model_.end() ? "" : PathOf(jobs_.at(*users->second.rbegin()).id, model);
}

void JobBook::Add(StoredJob job, uint64_t number, OnStored on_stored) {
  job.create_time = WallNow();
  store_.Write({SaveJob(Insert(std::move(job), number))},
               [this, number, on_stored = std::move(on_stored)](const absl::Status& status) {
                 DetachedJob& added = jobs_.at(number);
                 added.stored = status.ok();
                 if (status.ok()) {
                   Notify(added);
                   Enqueue(added);
                 } else {
                   Erase(number);
                 }
                 on_stored(NotRecorded("the job", status));
               });
}

void JobBook::AfterPendingWrites(Action then) {
  store_.Write({}, [then = std::move(then)](const absl::Status& /*status*/) mutable { then(); });
}

const DetachedJob* JobBook::Find(uint64_t number) const {
  const auto found = jobs_.find(number);
  return found == jobs_.end() || !found->second.stored ? nullptr : &found->second;
}

const DetachedJob* JobBook::Find(const std::string& id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : Find(found->second);
}

const DetachedJob* JobBook::FindRequest(const std::string& owner,
                                        const std::string& request_id) const {
  const auto found = by_request_.find({owner, request_id});
  return found == by_request_.end() ? nullptr : &jobs_.at(found->second);
}

std::optional<WallTime> JobBook::ExpiryOf(const DetachedJob& job) const {
  if (!job.end_time.has_value()) return std::nullopt;
  if (options_.retention.has_value()) return *job.end_time + *options_.retention;
  if (!job.fetch_time.has_value()) return std::nullopt;
  return *job.fetch_time + kRetentionAfterFetch;
}

int64_t JobBook::UnfinishedOf(const std::string& user) const {
  const auto found = accounts_.find(user);
  if (found == accounts_.end()) return 0;
  const Account& account = found->second;
  return std::ssize(account.queue) + account.in_flight + account.elsewhere;
}

uint64_t JobBook::Watch(uint64_t number, std::function<void()> on_change) {
  jobs_.at(number).watchers.emplace(++last_ticket_, std::move(on_change));
  return last_ticket_;
}

void JobBook::Unwatch(uint64_t number, uint64_t ticket) {
  if (const auto found = jobs_.find(number); found != jobs_.end()) {
    found->second.watchers.erase(ticket);
  }
}

void JobBook::Cancel(uint64_t number, const absl::Status& cause, OnStored on_stored) {
  DetachedJob& job = jobs_.at(number);
  if (job.end_time.has_value()) return store_.Write({}, std::move(on_stored));
  End(job, cause, 0, std::move(on_stored));
  if (job.in_flight) runner_.cancel(number, cause);
}

// Its row stays until it expires, so that its request id still makes no second job.
void JobBook::Delete(uint64_t number, const absl::Status& cause, OnStored on_stored) {
  DetachedJob& job = jobs_.at(number);
  job.deleted = true;
  job.fetch_time = job.fetch_time.value_or(WallNow());
  if (!job.end_time.has_value()) return Cancel(number, cause, std::move(on_stored));
  End(job, job.status, 0, std::move(on_stored));
}

// If the write is lost, the job only stays longer.
void JobBook::NoteFetched(uint64_t number) {
  const auto found = jobs_.find(number);
  if (found == jobs_.end() || found->second.fetch_time.has_value()) return;
  DetachedJob& job = found->second;
  job.fetch_time = WallNow();
  ScheduleExpiry(job);
  store_.Write({SaveFetchTime(job)});
}

void JobBook::Report(uint64_t number, DetachedJob::Progress progress) {
  DetachedJob& job = jobs_.at(number);
  job.progress = std::move(progress);
  Notify(job);
}

void JobBook::Finish(uint64_t number, Outcome outcome) {
  DetachedJob& job = jobs_.at(number);
  if (job.end_time.has_value()) {
    RemoveFiles({.id = job.id}, /*result_too=*/true);
  } else {
    job.devices = std::move(outcome.devices);
    job.run_seconds = outcome.run_seconds;
    End(job, outcome.status, outcome.result_bytes, nullptr);
  }
  Land(job);
}

void JobBook::Retry(uint64_t number, std::string cause, std::optional<Clock::duration> pause) {
  DetachedJob& job = jobs_.at(number);
  if (!job.end_time.has_value()) {
    if (pause.has_value()) {
      ++job.excused;
      store_.Write({SaveJob(job)});
    }
    Report(number, {.waiting_for = std::move(cause)});
    ++accounts_[job.owner].elsewhere;
    executor_.PostAfter(pause.value_or(Clock::duration()), [this, number, owner = job.owner] {
      --accounts_[owner].elsewhere;
      if (const auto found = jobs_.find(number); found != jobs_.end()) Enqueue(found->second);
    });
  }
  Land(job);
}

DetachedJob& JobBook::Insert(StoredJob stored, uint64_t number) {
  DetachedJob& job = jobs_.emplace(number, DetachedJob{std::move(stored), number}).first->second;
  by_id_[job.id] = number;
  if (!job.request_id.empty()) by_request_[{job.owner, job.request_id}] = number;
  Count(job, 1);
  return job;
}

void JobBook::Erase(uint64_t number) {
  const auto entry = jobs_.extract(number);
  const DetachedJob& job = entry.mapped();
  by_id_.erase(job.id);
  by_request_.erase({job.owner, job.request_id});
  Count(job, -1);
  RemoveFiles(job, /*result_too=*/true);
  Notify(job);
}

// Jobs share a model's file through hard links, so it counts once.
void JobBook::Count(const DetachedJob& job, int sign) {
  budget_.Add(job.owner, sign * job.disk_bytes);
  for (const auto& [model, bytes] : job.models) {
    std::set<uint64_t>& users = users_of_model_[model];
    if (sign < 0) users.erase(job.number);
    if (users.empty()) budget_.Add("", sign * bytes);
    if (sign > 0) users.insert(job.number);
    if (users.empty()) users_of_model_.erase(model);
  }
}

void JobBook::Enqueue(DetachedJob& job) {
  if (job.end_time.has_value()) return;
  accounts_[job.owner].queue.emplace(-job.priority, job.number);
  Dispatch();
}

void JobBook::Dispatch() {
  for (auto& [user, account] : accounts_) {
    for (auto next = account.queue.begin();
         next != account.queue.end() && account.in_flight < kMostInFlightPerUser && !paused_;) {
      DetachedJob& job = jobs_.at((next++)->second);
      const int32_t cut_short = job.attempts - job.excused;
      job.suspect = cut_short >= kSuspectAttempts;
      if (cut_short >= kMaxAttempts) {
        End(job,
            MakeError(absl::StatusCode::kAborted, "TOO_MANY_ATTEMPTS",
                      absl::StrCat("the job was cut short ", cut_short,
                                   " times, and may be the cause; the server's log says more")),
            0, nullptr);
      } else if (!job.suspect || !std::exchange(suspect_in_flight_, true)) {
        Begin(job);
      }
    }
  }
}

void JobBook::Begin(DetachedJob& job) {
  Account& account = accounts_[job.owner];
  account.queue.erase({-job.priority, job.number});
  ++account.in_flight;
  ++in_flight_;
  job.in_flight = true;
  ++job.attempts;
  store_.Write({SaveJob(job)}, [this, &job](const absl::Status& status) {
    if (status.ok() && !job.end_time.has_value()) return runner_.start(job);
    Retry(job.number, absl::StrCat("waiting for the disk: ", status.message()), kStorePause);
  });
}

void JobBook::Land(DetachedJob& job) {
  job.in_flight = false;
  --accounts_[job.owner].in_flight;
  --in_flight_;
  if (std::exchange(job.suspect, false)) suspect_in_flight_ = false;
  Dispatch();
}

void JobBook::End(DetachedJob& job, const absl::Status& status, int64_t disk_bytes,
                  OnStored on_stored) {
  StoredJob before{.id = job.id, .models = job.models};
  accounts_[job.owner].queue.erase({-job.priority, job.number});
  Count(job, -1);
  job.status = status;
  job.disk_bytes = disk_bytes;
  job.models.clear();
  Count(job, 1);
  if (!job.end_time.has_value()) {
    job.end_time = WallNow();
    job.wait_seconds = std::max(0.0, ToSeconds(*job.end_time - job.create_time) - job.run_seconds);
  }
  ScheduleExpiry(job);
  StoreEnd(job.number, std::move(before), std::move(on_stored));
}

void JobBook::StoreEnd(uint64_t number, StoredJob before, OnStored on_stored) {
  if (!jobs_.contains(number)) return;
  store_.Write({SaveJob(jobs_.at(number))},
               [this, number, before = std::move(before),
                on_stored = std::move(on_stored)](const absl::Status& status) {
                 if (!status.ok()) {
                   executor_.PostAfter(
                       kStorePause, [this, number, before] { StoreEnd(number, before, nullptr); });
                 } else if (const auto found = jobs_.find(number); found != jobs_.end()) {
                   found->second.end_stored = true;
                   RemoveFiles(before, found->second.disk_bytes == 0);
                   Notify(found->second);
                 }
                 if (on_stored != nullptr) on_stored(NotRecorded("the job", status));
               });
}

void JobBook::Notify(const DetachedJob& job) {
  for (const auto& [ticket, on_change] : job.watchers) executor_.Post(on_change);
}

void JobBook::RemoveFiles(const StoredJob& job, bool result_too) {
  std::vector<std::filesystem::path> paths = {RequestPath(job.id)};
  if (result_too) paths.push_back(ResultPath(job.id));
  for (const auto& [model, bytes] : job.models) paths.push_back(PathOf(job.id, model));
  disk_.Run([paths = std::move(paths)] {
    for (const std::filesystem::path& path : paths) unlink(path.c_str());
  });
}

// Those of another database stay, since an admin may have put it aside to mend it.
void JobBook::RemoveStrayFiles() const {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, ignored)) {
    const std::string id = entry.path().stem();
    const DetachedJob* job = Find(id);
    const bool is_result = entry.path().extension() == ".result";
    const bool wanted =
        job != nullptr && (job->end_stored ? is_result && job->disk_bytes > 0 : !is_result);
    if (!wanted && id.starts_with(node_id_)) std::filesystem::remove(entry.path(), ignored);
  }
}

// Once a job has an expiry, that never changes.
void JobBook::ScheduleExpiry(const DetachedJob& job) {
  if (const std::optional<WallTime> expiry = ExpiryOf(job)) by_expiry_.emplace(*expiry, job.number);
}

void JobBook::ForgetExpired() {
  std::vector<std::pair<WallTime, uint64_t>> expired;
  std::vector<Statement> statements;
  for (const auto& [expiry, number] : by_expiry_) {
    if (expiry > WallNow()) break;
    const DetachedJob& job = jobs_.at(number);
    if (job.in_flight || !job.end_stored) continue;
    expired.emplace_back(expiry, number);
    statements.push_back(ForgetJob(job.id));
  }
  const auto again = [this] { executor_.PostAfter(kStorePause, [this] { ForgetExpired(); }); };
  if (expired.empty()) return again();
  // Their files go even if their rows cannot, since that may be what makes room.
  store_.Write(std::move(statements), [this, again, expired](const absl::Status& /*status*/) {
    for (const auto& [expiry, number] : expired) {
      by_expiry_.erase({expiry, number});
      Erase(number);
    }
    again();
  });
}

}  // namespace gpuyard::server
