#pragma once

#include <set>
#include <span>
#include <unordered_map>

#include "server/detached/stored_job.h"
#include "server/store/disk_budget.h"
#include "server/store/store.h"

namespace gpuyard::server {

struct DetachedOptions {
  // If this is set, a job is forgotten this long after its end, fetched or not.
  std::optional<Clock::duration> retention;
  int64_t disk_bytes = int64_t{20} << 30;
};

struct DetachedJob : StoredJob {
  struct Progress {
    bool running = false;
    std::string waiting_for = "waiting for its turn";
    int32_t queue_position = 0;
    double fraction = 0;
    int64_t iterations = 0;
  };

  uint64_t number = 0;  // The scheduler's id for it.
  // What is said here is on the disk. An end that is not, is not told.
  bool stored = false;
  bool end_stored = false;
  bool in_flight = false;  // It has an attempt.
  // While in flight: it has been cut short several times, and this attempt is among the excused.
  bool suspect = false;
  bool attempt_excused = false;
  int64_t wanted_disk_bytes = 0;  // What its last attempt needed, with the result.
  Progress progress;
  std::map<uint64_t, std::function<void()>> watchers;
};

// Keeps the detached jobs: their rows, their files, the disk that those take, and their expiry.
// A job's files are complete before its row is written, and are removed only after its row says so.
// Use it only from the executor's actions, except where it says otherwise.
class JobStore {
 public:
  static constexpr int64_t kMaxJobs = 100'000;

  struct Setup {
    DetachedOptions options;
    std::filesystem::path folder;
    std::string node_id;
    std::vector<StoredJob> jobs;
    std::string why_off;  // If this is set, jobs are refused.
  };
  struct Outcome {
    absl::Status status;
    int64_t result_bytes = 0;
    std::vector<std::string> devices;
    double run_seconds = 0;
  };
  // Counts against the disk's cap while it is held. Any thread may let go of it.
  using Room = std::shared_ptr<void>;
  using OnStored = std::function<void(const absl::Status&)>;

  // The stored jobs are numbered from 1.
  JobStore(Executor& executor, Store& store, Setup setup);
  // Forgets jobs as they expire, from now on.
  void Start() { ForgetExpired(); }
  // Tells the watchers to go.
  void Close();

  // Thread-safe.
  Disk& disk() { return store_.files(); }
  std::filesystem::path RequestPath(const std::string& id) const { return PathOf(id, "request"); }
  std::filesystem::path ResultPath(const std::string& id) const { return PathOf(id, "result"); }
  std::filesystem::path PathOf(const std::string& id, const std::string& model_or_part) const;

  // Holds room for a job while its files are written.
  absl::StatusOr<Room> Reserve(const StoredJob& job);
  // Raises an unfinished job's share of the disk to `bytes`, or gives DISK_FULL.
  absl::Status Grow(uint64_t number, int64_t bytes);
  // Whether it could have that share if no other job were stored.
  bool CouldGrow(uint64_t number, int64_t bytes) const;
  // The file of a model that an unfinished job has, to link to. Empty if there is none.
  std::filesystem::path KnownModel(const std::string& model) const;
  // Takes a job whose files are complete. Its number and its request id must be new.
  void Add(StoredJob job, uint64_t number, OnStored on_stored);
  // Runs `then` once the jobs that have been added so far are stored, or have failed to be.
  void AfterPendingWrites(Action then);
  // Removes the files of one that was not added. Thread-safe.
  void Discard(const StoredJob& job, Room room) {
    RemoveFiles(job, /*result_too=*/true, std::move(room));
  }

  // Null if there is none. The last also finds a job that is yet to be stored.
  const DetachedJob* Find(uint64_t number) const;
  const DetachedJob* Find(const std::string& id) const;
  const DetachedJob* FindRequest(const std::string& owner, const std::string& request_id) const;
  const std::map<uint64_t, DetachedJob>& jobs() const { return jobs_; }
  // Empty for a job that has yet to end, or whose result waits to be fetched.
  std::optional<WallTime> ExpiryOf(const DetachedJob& job) const;
  const DiskBudget& budget() const { return budget_; }
  bool closed() const { return closed_; }
  // Whether it would take a small job.
  bool has_room() const;
  // Why it takes no jobs, or OK.
  absl::Status CheckOpen() const;

  // `on_change` runs when the job progresses, ends or is forgotten, and at Close.
  uint64_t Watch(uint64_t number, std::function<void()> on_change);
  void Unwatch(uint64_t number, uint64_t ticket);
  // These two leave a job that has ended as it ended.
  void Cancel(uint64_t number, const absl::Status& cause, OnStored on_stored);
  void Delete(uint64_t number, const absl::Status& cause, OnStored on_stored);
  // The owner of a job that has ended has its result or its error now, so the job may expire.
  void NoteFetched(uint64_t number);

  // For the attempts. Null if the job has been forgotten.
  DetachedJob* Edit(uint64_t number);
  // Writes the rows of those that have yet to end, in one transaction.
  void Save(std::span<const uint64_t> numbers, OnStored on_stored);
  void Report(uint64_t number, DetachedJob::Progress progress);
  void Finish(uint64_t number, Outcome outcome);

 private:
  DetachedJob& Insert(StoredJob stored, uint64_t number);
  void Erase(uint64_t number);
  void Count(const DetachedJob& job, int sign);
  void End(DetachedJob& job, const absl::Status& status, int64_t disk_bytes, OnStored on_stored);
  void StoreEnd(uint64_t number, StoredJob before, Room room, OnStored on_stored);
  void Notify(const DetachedJob& job);
  Room HoldRoom(const std::string& owner, int64_t bytes);
  // It lets go of `room` once they are gone, and then posts `then`.
  void RemoveFiles(const StoredJob& job, bool result_too, Room room = nullptr,
                   Action then = nullptr);
  void RemoveStrayFiles() const;
  void ScheduleExpiry(const DetachedJob& job);
  void ForgetExpired();

  Executor& executor_;
  Store& store_;
  const DetachedOptions options_;
  const std::filesystem::path folder_;
  const std::string node_id_;
  const std::string why_off_;
  DiskBudget budget_;

  std::map<uint64_t, DetachedJob> jobs_;
  std::unordered_map<std::string, uint64_t> by_id_;
  std::map<std::pair<std::string, std::string>, uint64_t> by_request_;
  std::set<std::pair<WallTime, uint64_t>> by_expiry_;
  std::map<std::string, std::set<uint64_t>> users_of_model_;
  uint64_t last_ticket_ = 0;
  bool closed_ = false;
};

}  // namespace gpuyard::server
