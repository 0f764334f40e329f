#include "server/store/database.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <sys/file.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <array>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

// Given up when the disk is full, so that leases and jobs can still be ended.
constexpr uint64_t kReserveBytes = uint64_t{1} << 20;

absl::StatusOr<UniqueFd> OpenPrivateFile(const std::string& path) {
  UniqueFd file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (file.valid()) return file;
  return absl::FailedPreconditionError(
      absl::ErrnoToStatus(errno, absl::StrCat("cannot open ", path)).message());
}

absl::StatusOr<UniqueFd> LockStateFolder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot create the state folder ", folder.string(), ": ", error.message()));
  }
  ASSIGN_OR_RETURN(UniqueFd lock, OpenPrivateFile(folder / "lock"));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot lock ", folder.string()));
  }
  return absl::AlreadyExistsError(
      absl::StrCat("another gpuyard-server uses the state folder ", folder.string()));
}

// Any file system that is not known to be local may be shared between machines.
bool IsOnLocalDisk(const std::string& path) {
  constexpr auto kLocalTypes = std::to_array<uint32_t>({
      0xEF53,      // ext2, ext3 and ext4
      0x58465342,  // XFS
      0x9123683E,  // Btrfs
      0x2FC12FC1,  // ZFS
      0xF2F52010,  // F2FS
      0x01021994,  // tmpfs
      0x794C7630,  // overlayfs
  });
  struct statfs disk{};
  return statfs(path.c_str(), &disk) == 0 &&
         std::ranges::count(kLocalTypes, static_cast<uint32_t>(disk.f_type)) > 0;
}

int Bind(sqlite3_stmt* statement, int place, const SqlValue& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    return sqlite3_bind_int64(statement, place, *integer);
  }
  if (const auto* real = std::get_if<double>(&value)) {
    return sqlite3_bind_double(statement, place, *real);
  }
  if (const auto* text = std::get_if<std::string>(&value)) {
    return sqlite3_bind_text64(statement, place, text->data(), text->size(), SQLITE_STATIC,
                               SQLITE_UTF8);
  }
  return sqlite3_bind_null(statement, place);
}

SqlValue ReadColumn(sqlite3_stmt* statement, int column) {
  const int type = sqlite3_column_type(statement, column);
  if (type == SQLITE_INTEGER) return static_cast<int64_t>(sqlite3_column_int64(statement, column));
  if (type == SQLITE_FLOAT) return sqlite3_column_double(statement, column);
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
  if (text == nullptr) return {};
  return std::string(text, sqlite3_column_bytes(statement, column));
}

}  // namespace

int64_t Row::Integer(size_t column) const {
  const auto* integer = std::get_if<int64_t>(&values[column]);
  return integer == nullptr ? 0 : *integer;
}

double Row::Real(size_t column) const {
  const auto* real = std::get_if<double>(&values[column]);
  return real == nullptr ? static_cast<double>(Integer(column)) : *real;
}

std::string Row::Text(size_t column) const {
  const auto* text = std::get_if<std::string>(&values[column]);
  return text == nullptr ? "" : *text;
}

std::optional<WallTime> Row::Time(size_t column) const {
  const auto* count = std::get_if<int64_t>(&values[column]);
  if (count == nullptr) return std::nullopt;
  return WallTime(std::chrono::microseconds(*count));
}

SqlValue TimeValue(std::optional<WallTime> time) {
  if (!time.has_value()) return {};
  return int64_t{
      std::chrono::duration_cast<std::chrono::microseconds>(time->time_since_epoch()).count()};
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::filesystem::path& folder,
                                                         std::span<const char* const> migrations) {
  std::unique_ptr<Database> database(new Database);
  if (!folder.empty()) {
    ASSIGN_OR_RETURN(database->folder_lock_, LockStateFolder(folder));
    database->path_ = std::filesystem::absolute(folder / "state.db");
    // It holds the leases' keys. SQLite gives its other files the same mode.
    RETURN_IF_ERROR(OpenPrivateFile(database->path_).status());
  }
  absl::Status connected = database->Connect();
  if (!connected.ok() && !absl::IsDataLoss(connected) && database->SpendReserve()) {
    sqlite3_close(database->connection_);
    connected = database->Connect();
  }
  RETURN_IF_ERROR(connected);
  RETURN_IF_ERROR(database->CheckSound());
  RETURN_IF_ERROR(database->Migrate(migrations));
  database->KeepReserve();
  return database;
}

void Database::KeepReserve() {
  if (!folder_lock_.valid()) return;
  const absl::StatusOr<UniqueFd> file = OpenPrivateFile(path_ + "-reserve");
  struct statvfs disk{};
  // It must not take back the room that spending it has just made.
  has_reserve_ = file.ok() && fstatvfs(file->get(), &disk) == 0 &&
                 disk.f_bavail * disk.f_frsize > 2 * kReserveBytes &&
                 posix_fallocate(file->get(), 0, kReserveBytes) == 0;
}

bool Database::SpendReserve() {
  has_reserve_ = false;
  return folder_lock_.valid() && truncate((path_ + "-reserve").c_str(), 0) == 0;
}

Database::~Database() { sqlite3_close(connection_); }

absl::Status Database::Connect() {
  if (sqlite3_open_v2(path_.c_str(), &connection_, SQLITE_OPEN_READWRITE, nullptr) != SQLITE_OK) {
    return LastError();
  }
  // An admin may be looking at it with the sqlite3 shell.
  sqlite3_busy_timeout(connection_, 2000);
  if (IsOnLocalDisk(path_))
    return RunScript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  // A write-ahead log needs shared memory, which network file systems do not keep coherent. Under
  // an exclusive lock, SQLite takes in a log that an earlier server left without using any.
  return RunScript(
      "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = TRUNCATE; "
      "PRAGMA locking_mode = NORMAL; PRAGMA synchronous = FULL");
}

absl::Status Database::CheckSound() {
  ASSIGN_OR_RETURN(const std::vector<Row> verdict, Run({"PRAGMA quick_check(1)"}));
  return verdict[0].Text(0) == "ok" ? absl::OkStatus() : Damaged(verdict[0].Text(0));
}

absl::Status Database::Migrate(std::span<const char* const> migrations) {
  ASSIGN_OR_RETURN(const std::vector<Row> rows, Run({"PRAGMA user_version"}));
  const auto version = static_cast<size_t>(rows[0].Integer(0));
  if (version > migrations.size()) {
    return absl::OutOfRangeError(absl::StrCat(
        path_, " was written by a newer gpuyard-server: its schema is version ", version,
        ", and this one knows ", migrations.size(), ". Upgrade, or use another --state-dir"));
  }
  if (version == migrations.size()) return absl::OkStatus();
  std::string script = "BEGIN;";
  for (const char* migration : migrations.subspan(version))
    absl::StrAppend(&script, migration, ";");
  return RunScript(absl::StrCat(script, "PRAGMA user_version = ", migrations.size(), "; COMMIT"));
}

absl::StatusOr<std::vector<Row>> Database::Query(const Statement& statement) {
  const std::lock_guard lock(mutex_);
  return Run(statement);
}

absl::Status Database::Commit(std::span<const Statement> statements) {
  const std::lock_guard lock(mutex_);
  absl::Status status = Transact(statements);
  if (absl::IsResourceExhausted(status) && SpendReserve()) {
    // The log starts again in the room that it has.
    RunScript("PRAGMA wal_checkpoint(RESTART)").IgnoreError();
    status = Transact(statements);
  } else if (status.ok() && !has_reserve_) {
    KeepReserve();
  }
  if (!statements.empty()) writable_ = status.ok();
  return status;
}

absl::Status Database::Transact(std::span<const Statement> statements) {
  absl::Status status = RunScript("BEGIN IMMEDIATE");
  for (const Statement& statement : statements) {
    if (status.ok()) status = Run(statement).status();
  }
  if (status.ok()) status = RunScript("COMMIT");
  if (!status.ok()) RunScript("ROLLBACK").IgnoreError();
  return status;
}

absl::StatusOr<std::vector<Row>> Database::Run(const Statement& statement) {
  sqlite3_stmt* prepared = nullptr;
  if (sqlite3_prepare_v2(connection_, statement.sql, -1, &prepared, nullptr) != SQLITE_OK) {
    return LastError();
  }
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(prepared, sqlite3_finalize);
  int place = 0;
  for (const SqlValue& value : statement.values) {
    if (Bind(prepared, ++place, value) != SQLITE_OK) return LastError();
  }
  std::vector<Row> rows;
  while (true) {
    const int result = sqlite3_step(prepared);
    if (result == SQLITE_DONE) return rows;
    if (result != SQLITE_ROW) return LastError();
    Row& row = rows.emplace_back();
    for (int column = 0; column < sqlite3_column_count(prepared); ++column) {
      row.values.push_back(ReadColumn(prepared, column));
    }
  }
}

absl::Status Database::RunScript(const std::string& sql) {
  const int result = sqlite3_exec(connection_, sql.c_str(), nullptr, nullptr, nullptr);
  return result == SQLITE_OK ? absl::OkStatus() : LastError();
}

absl::Status Database::LastError() const {
  const int code = sqlite3_errcode(connection_);
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB) return Damaged(sqlite3_errmsg(connection_));
  return {code == SQLITE_FULL ? absl::StatusCode::kResourceExhausted
                              : absl::StatusCode::kFailedPrecondition,
          absl::StrCat("cannot use ", path_, ": ", sqlite3_errmsg(connection_))};
}

absl::Status Database::Damaged(std::string_view how) const {
  return absl::DataLossError(absl::StrCat(
      path_, " is damaged (", how,
      "). Restore it, or move state.db* away to start again without its leases, jobs and usage"));
}

}  // namespace gpuyard::server
