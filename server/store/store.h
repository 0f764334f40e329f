#pragma once

#include <functional>

#include "server/base/thread_pool.h"
#include "server/store/database.h"

namespace gpuyard::server {

// Runs work that waits for the disk, away from the executor. Thread-safe.
class Disk {
 public:
  // With no threads of its own it uses the executor's, so that a fake one decides when work runs.
  Disk(Executor& executor, int threads) : executor_(executor) {
    if (threads > 0) threads_.emplace(threads);
  }

  void Run(Action work) {
    threads_.has_value() ? threads_->Run(std::move(work)) : executor_.Offload(std::move(work));
  }
  // `then` runs as an action, once `work` has let go of all that it captured.
  void Run(std::function<absl::Status()> work, absl::AnyInvocable<void(absl::Status)> then);

 private:
  Executor& executor_;
  std::optional<ThreadPool> threads_;
};

// Runs reads and writes in the order of their calls, away from the executor, and posts each answer
// to it. Thread-safe.
class Store {
 public:
  // With kOffloaded it has no thread, so that a fake executor decides when things happen.
  enum class Thread : uint8_t { kOwn, kOffloaded };

  using OnWritten = absl::AnyInvocable<void(absl::Status)>;
  using OnRead = absl::AnyInvocable<void(absl::StatusOr<std::vector<Row>>)>;

  Store(Executor& executor, Database& database, Thread thread = Thread::kOwn);

  // For the files of the state folder. Its work runs side by side.
  Disk& files() { return files_; }

  // One transaction, which is on the disk when `on_written` runs. Without one, a failure is logged.
  void Write(std::vector<Statement> statements, OnWritten on_written = nullptr);
  void Read(Statement query, OnRead on_read);

  // After a write has failed, tries one of its own, since an idle server would make no other.
  void ProbeIfUnwritable();

 private:
  Executor& executor_;
  Database& database_;
  std::atomic<bool> probing_ = false;
  Disk rows_;
  Disk files_;
};

// What to tell a caller after a write has failed. `what` is such as "the job". OK stays OK.
absl::Status NotRecorded(std::string_view what, const absl::Status& cause);

}  // namespace gpuyard::server
