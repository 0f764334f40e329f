#include "server/store/store.h"

#include <absl/strings/str_cat.h>

#include "gpuyard/errors.h"
#include "server/base/log.h"

namespace gpuyard::server {

Store::Store(Executor& executor, Database& database, Thread thread)
    : executor_(executor), database_(database) {
  if (thread == Thread::kOffloaded) return;
  thread_ = std::jthread([this](const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (has_work_.wait(lock, stop, [this] { return !work_.empty(); })) RunNext(lock);
  });
}

void Store::Write(std::vector<Statement> statements, OnWritten on_written) {
  Enqueue([this, statements = std::move(statements), on_written = std::move(on_written)]() mutable {
    absl::Status status = database_.Commit(statements);
    if (on_written != nullptr) {
      executor_.Post([on_written = std::move(on_written), status = std::move(status)]() mutable {
        on_written(std::move(status));
      });
    } else if (!status.ok()) {
      LogWarning(status.message());
    }
  });
}

void Store::Read(Statement query, OnRead on_read) {
  Enqueue([this, query = std::move(query), on_read = std::move(on_read)]() mutable {
    executor_.Post([on_read = std::move(on_read), rows = database_.Query(query)]() mutable {
      on_read(std::move(rows));
    });
  });
}

void Store::ProbeIfUnwritable() {
  if (database_.writable() || probing_.exchange(true)) return;
  // Unlike an UPDATE that changes nothing, this has to reach the disk.
  Write({{"PRAGMA application_id = 0"}},
        [this](const absl::Status& /*status*/) { probing_ = false; });
}

void Store::Enqueue(Action work) {
  {
    const std::lock_guard lock(mutex_);
    work_.push_back(std::move(work));
  }
  if (thread_.joinable()) return has_work_.notify_one();
  executor_.Offload([this] {
    std::unique_lock lock(mutex_);
    RunNext(lock);
  });
}

void Store::RunNext(std::unique_lock<std::mutex>& lock) {
  Action work = std::move(work_.front());
  work_.pop_front();
  lock.unlock();
  work();
  work = nullptr;
  lock.lock();
}

absl::Status NotRecorded(std::string_view what, const absl::Status& cause) {
  if (cause.ok()) return cause;
  return MakeError(cause.code(),
                   absl::IsResourceExhausted(cause) ? "DISK_FULL" : "STATE_NOT_STORED",
                   absl::StrCat("the server could not record ", what, ": ", cause.message()));
}

}  // namespace gpuyard::server
