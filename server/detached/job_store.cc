#include "server/detached/job_store.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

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

JobStore::JobStore(Executor& executor, Store& store, Setup setup)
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
    ScheduleExpiry(job);
  }
  if (why_off_.empty()) RemoveStrayFiles();
}

void JobStore::Close() {
  closed_ = true;
  for (const auto& [number, job] : jobs_) Notify(job);
}

std::filesystem::path JobStore::PathOf(const std::string& id,
                                       const std::string& model_or_part) const {
  return folder_ / absl::StrCat(id, ".", model_or_part);
}

absl::Status JobStore::CheckOpen() const {
  if (why_off_.empty()) return absl::OkStatus();
  return MakeError(absl::StatusCode::kFailedPrecondition, "DETACHED_JOBS_OFF",
                   absl::StrCat("this server cannot store jobs, since ", why_off_,
                                "; use one that has a --state-dir of its own"));
}

bool JobStore::has_room() const {
  return why_off_.empty() && std::ssize(jobs_) < kMaxJobs && budget_.has_room();
}

absl::StatusOr<JobStore::Room> JobStore::Reserve(const StoredJob& job) {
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
  return HoldRoom(job.owner, bytes);
}

JobStore::Room JobStore::HoldRoom(const std::string& owner, int64_t bytes) {
  budget_.Add(owner, bytes);
  return {this, [bytes, owner](JobStore* store) {
            store->executor_.Post([store, bytes, owner] { store->budget_.Add(owner, -bytes); });
          }};
}

absl::Status JobStore::Grow(uint64_t number, int64_t bytes) {
  DetachedJob& job = jobs_.at(number);
  if (job.end_time.has_value()) return absl::CancelledError();
  if (bytes <= job.disk_bytes) return absl::OkStatus();
  job.wanted_disk_bytes = bytes;
  RETURN_IF_ERROR(
      WithContext(budget_.CheckRoom(bytes - job.disk_bytes), "cannot store the job's result"));
  budget_.Add(job.owner, bytes - std::exchange(job.disk_bytes, bytes));
  return absl::OkStatus();
}

bool JobStore::CouldGrow(uint64_t number, int64_t bytes) const {
  for (const auto& [model, size] : jobs_.at(number).models) bytes += size;
  return bytes <= options_.disk_bytes;
}

std::filesystem::path JobStore::KnownModel(const std::string& model) const {
  const auto users = users_of_model_.find(model);
  return users == users_of_model_.end() ? "" : PathOf(jobs_.at(*users->second.rbegin()).id, model);
}

void JobStore::Add(StoredJob job, uint64_t number, OnStored on_stored) {
  job.create_time = WallNow();
  store_.Write({SaveJob(Insert(std::move(job), number))},
               [this, number, on_stored = std::move(on_stored)](const absl::Status& status) {
                 DetachedJob& added = jobs_.at(number);
                 added.stored = status.ok();
                 status.ok() ? Notify(added) : Erase(number);
                 on_stored(NotRecorded("the job", status));
               });
}

void JobStore::AfterPendingWrites(Action then) {
  store_.Write({}, [then = std::move(then)](const absl::Status& /*status*/) mutable { then(); });
}

const DetachedJob* JobStore::Find(uint64_t number) const {
  const auto found = jobs_.find(number);
  return found == jobs_.end() || !found->second.stored ? nullptr : &found->second;
}

const DetachedJob* JobStore::Find(const std::string& id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : Find(found->second);
}

const DetachedJob* JobStore::FindRequest(const std::string& owner,
                                         const std::string& request_id) const {
  const auto found = by_request_.find({owner, request_id});
  return found == by_request_.end() ? nullptr : &jobs_.at(found->second);
}

std::optional<WallTime> JobStore::ExpiryOf(const DetachedJob& job) const {
  if (!job.end_time.has_value()) return std::nullopt;
  if (options_.retention.has_value()) return *job.end_time + *options_.retention;
  if (!job.fetch_time.has_value()) return std::nullopt;
  return *job.fetch_time + kRetentionAfterFetch;
}

uint64_t JobStore::Watch(uint64_t number, std::function<void()> on_change) {
  jobs_.at(number).watchers.emplace(++last_ticket_, std::move(on_change));
  return last_ticket_;
}

void JobStore::Unwatch(uint64_t number, uint64_t ticket) {
  if (const auto found = jobs_.find(number); found != jobs_.end()) {
    found->second.watchers.erase(ticket);
  }
}

void JobStore::Cancel(uint64_t number, const absl::Status& cause, OnStored on_stored) {
  DetachedJob& job = jobs_.at(number);
  if (job.end_time.has_value()) return store_.Write({}, std::move(on_stored));
  End(job, cause, 0, std::move(on_stored));
}

// Its row stays until it expires, so that its request id still makes no second job.
void JobStore::Delete(uint64_t number, const absl::Status& cause, OnStored on_stored) {
  DetachedJob& job = jobs_.at(number);
  job.deleted = true;
  job.fetch_time = job.fetch_time.value_or(WallNow());
  if (!job.end_time.has_value()) return Cancel(number, cause, std::move(on_stored));
  End(job, job.status, 0, std::move(on_stored));
}

// If the write is lost, the job only stays longer.
void JobStore::NoteFetched(uint64_t number) {
  const auto found = jobs_.find(number);
  if (found == jobs_.end() || found->second.fetch_time.has_value()) return;
  DetachedJob& job = found->second;
  job.fetch_time = WallNow();
  ScheduleExpiry(job);
  store_.Write({SaveFetchTime(job)});
}

DetachedJob* JobStore::Edit(uint64_t number) {
  const auto found = jobs_.find(number);
  return found == jobs_.end() ? nullptr : &found->second;
}

void JobStore::Save(std::span<const uint64_t> numbers, OnStored on_stored) {
  std::vector<Statement> statements;
  for (const uint64_t number : numbers) {
    const DetachedJob* job = Find(number);
    if (job != nullptr && !job->end_time.has_value()) statements.push_back(SaveJob(*job));
  }
  store_.Write(std::move(statements), std::move(on_stored));
}

void JobStore::Report(uint64_t number, DetachedJob::Progress progress) {
  DetachedJob& job = jobs_.at(number);
  job.progress = std::move(progress);
  Notify(job);
}

void JobStore::Finish(uint64_t number, Outcome outcome) {
  DetachedJob& job = jobs_.at(number);
  if (job.end_time.has_value()) {
    RemoveFiles({.id = job.id}, /*result_too=*/true);
  } else {
    job.devices = std::move(outcome.devices);
    job.run_seconds = outcome.run_seconds;
    End(job, outcome.status, outcome.result_bytes, nullptr);
  }
}

DetachedJob& JobStore::Insert(StoredJob stored, uint64_t number) {
  DetachedJob& job = jobs_.emplace(number, DetachedJob{std::move(stored), number}).first->second;
  by_id_[job.id] = number;
  if (!job.request_id.empty()) by_request_[{job.owner, job.request_id}] = number;
  Count(job, 1);
  return job;
}

void JobStore::Erase(uint64_t number) {
  const auto entry = jobs_.extract(number);
  const DetachedJob& job = entry.mapped();
  by_id_.erase(job.id);
  by_request_.erase({job.owner, job.request_id});
  Count(job, -1);
  RemoveFiles(job, /*result_too=*/true, HoldRoom(job.owner, job.disk_bytes));
  Notify(job);
}

// Jobs share a model's file through hard links, so it counts once.
void JobStore::Count(const DetachedJob& job, int sign) {
  budget_.Add(job.owner, sign * job.disk_bytes);
  for (const auto& [model, bytes] : job.models) {
    std::set<uint64_t>& users = users_of_model_[model];
    if (sign < 0) users.erase(job.number);
    if (users.empty()) budget_.Add("", sign * bytes);
    if (sign > 0) users.insert(job.number);
    if (users.empty()) users_of_model_.erase(model);
  }
}

void JobStore::End(DetachedJob& job, const absl::Status& status, int64_t disk_bytes,
                   OnStored on_stored) {
  StoredJob before{.id = job.id, .models = job.models};
  Room room = HoldRoom(job.owner, job.disk_bytes - disk_bytes);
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
  StoreEnd(job.number, std::move(before), std::move(room), std::move(on_stored));
}

// The end is told once the files are gone, so that whoever hears of it can use their room.
void JobStore::StoreEnd(uint64_t number, StoredJob before, Room room, OnStored on_stored) {
  if (!jobs_.contains(number)) return;
  store_.Write({SaveJob(jobs_.at(number))},
               [this, number, before = std::move(before), room = std::move(room),
                on_stored = std::move(on_stored)](const absl::Status& status) mutable {
                 if (!status.ok()) {
                   executor_.PostAfter(kStorePause, [this, number, before, room] {
                     StoreEnd(number, before, room, nullptr);
                   });
                   if (on_stored != nullptr) on_stored(NotRecorded("the job", status));
                   return;
                 }
                 const DetachedJob* job = Find(number);
                 RemoveFiles(before, job == nullptr || job->disk_bytes == 0, std::move(room),
                             [this, number, on_stored] {
                               if (DetachedJob* ended = Edit(number)) {
                                 ended->end_stored = true;
                                 Notify(*ended);
                               }
                               if (on_stored != nullptr) on_stored(absl::OkStatus());
                             });
               });
}

void JobStore::Notify(const DetachedJob& job) {
  for (const auto& [ticket, on_change] : job.watchers) executor_.Post(on_change);
}

void JobStore::RemoveFiles(const StoredJob& job, bool result_too, Room room, Action then) {
  std::vector<std::filesystem::path> paths = {RequestPath(job.id)};
  if (result_too) paths.push_back(ResultPath(job.id));
  for (const auto& [model, bytes] : job.models) paths.push_back(PathOf(job.id, model));
  disk().Run(
      [this, paths = std::move(paths), room = std::move(room), then = std::move(then)]() mutable {
        for (const std::filesystem::path& path : paths) unlink(path.c_str());
        room = nullptr;
        if (then != nullptr) executor_.Post(std::move(then));
      });
}

// Those of another database stay, since an admin may have put it aside to mend it.
void JobStore::RemoveStrayFiles() const {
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
void JobStore::ScheduleExpiry(const DetachedJob& job) {
  if (const std::optional<WallTime> expiry = ExpiryOf(job)) by_expiry_.emplace(*expiry, job.number);
}

void JobStore::ForgetExpired() {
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
