#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "server/base/executor.h"
#include "server/store/database.h"

namespace gpuyard::server {

// Runs reads and writes in the order of their calls, away from the executor, and posts each answer
// to it. Thread-safe.
class Store {
 public:
  // With kOffloaded it has no thread, so that a fake executor decides when things happen.
  enum class Thread : uint8_t { kOwn, kOffloaded };

  using OnWritten = absl::AnyInvocable<void(absl::Status)>;
  using OnRead = absl::AnyInvocable<void(absl::StatusOr<std::vector<Row>>)>;

  Store(Executor& executor, Database& database, Thread thread = Thread::kOwn);

  // One transaction, which is on the disk when `on_written` runs. Without one, a failure is logged.
  void Write(std::vector<Statement> statements, OnWritten on_written = nullptr);
  void Read(Statement query, OnRead on_read);

  // After a write has failed, tries one of its own, since an idle server would make no other.
  void ProbeIfUnwritable();

 private:
  void Enqueue(Action work);
  void RunNext(std::unique_lock<std::mutex>& lock);

  Executor& executor_;
  Database& database_;
  std::atomic<bool> probing_ = false;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::deque<Action> work_;
  std::jthread thread_;  // Finishes what is queued before it ends.
};

// What to tell a caller after a write has failed. `what` is such as "the job". OK stays OK.
absl::Status NotRecorded(std::string_view what, const absl::Status& cause);

}  // namespace gpuyard::server
