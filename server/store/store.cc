#include "server/store/store.h"

#include <absl/strings/str_cat.h>

#include "gpuyard/errors.h"
#include "server/base/log.h"

namespace gpuyard::server {

void Disk::Run(std::function<absl::Status()> work, absl::AnyInvocable<void(absl::Status)> then) {
  Run([this, work = std::move(work), then = std::move(then)]() mutable {
    absl::Status status = std::exchange(work, nullptr)();
    executor_.Post(
        [then = std::move(then), status = std::move(status)]() mutable { then(status); });
  });
}

Store::Store(Executor& executor, Database& database, Thread thread)
    : executor_(executor),
      database_(database),
      rows_(executor, thread == Thread::kOwn ? 1 : 0),
      files_(executor, thread == Thread::kOwn ? 8 : 0) {}

void Store::Write(std::vector<Statement> statements, OnWritten on_written) {
  if (on_written == nullptr) {
    on_written = [](const absl::Status& status) {
      if (!status.ok()) LogWarning(status.message());
    };
  }
  rows_.Run([this, statements = std::move(statements)] { return database_.Commit(statements); },
            std::move(on_written));
}

void Store::Read(Statement query, OnRead on_read) {
  rows_.Run([this, query = std::move(query), on_read = std::move(on_read)]() mutable {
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

absl::Status NotRecorded(std::string_view what, const absl::Status& cause) {
  if (cause.ok()) return cause;
  return MakeError(cause.code(),
                   absl::IsResourceExhausted(cause) ? "DISK_FULL" : "STATE_NOT_STORED",
                   absl::StrCat("the server could not record ", what, ": ", cause.message()));
}

}  // namespace gpuyard::server
