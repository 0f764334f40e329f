// The server's SQLite database. Its calls block, so the running server goes through Store.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "common/unique_fd.h"
#include "server/base/executor.h"

struct sqlite3;

namespace gpuyard::server {

using SqlValue = std::variant<std::monostate, int64_t, double, std::string>;

// Microseconds since 1970, or NULL.
SqlValue TimeValue(std::optional<WallTime> time);

// {"DELETE FROM drains WHERE uuid = ?", {uuid}}
struct Statement {
  const char* sql;  // A literal, so that no user's text can become SQL.
  std::vector<SqlValue> values;
};

// A column that is NULL, or of the wrong kind, reads as 0 or as empty.
struct Row {
  int64_t Integer(size_t column) const;
  double Real(size_t column) const;
  std::string Text(size_t column) const;
  std::optional<WallTime> Time(size_t column) const;

  std::vector<SqlValue> values;
};

// Thread-safe.
class Database {
 public:
  // Locks the folder, and applies the migrations that the database has yet to see. An empty path
  // keeps it in memory. Fails with ALREADY_EXISTS if another server has the folder, DATA_LOSS if
  // the database is damaged, and OUT_OF_RANGE if a newer release wrote it.
  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::filesystem::path& folder,
                                                        std::span<const char* const> migrations);
  ~Database();

  absl::StatusOr<std::vector<Row>> Query(const Statement& statement);
  // All or none of them, and on the disk when it returns.
  absl::Status Commit(std::span<const Statement> statements);
  // Whether the last write succeeded.
  bool writable() const { return writable_; }

 private:
  Database() = default;

  absl::Status Connect();
  void KeepReserve();
  bool SpendReserve();
  absl::Status Transact(std::span<const Statement> statements);
  absl::Status CheckSound();
  absl::Status Migrate(std::span<const char* const> migrations);
  absl::StatusOr<std::vector<Row>> Run(const Statement& statement);
  absl::Status RunScript(const std::string& sql);
  absl::Status LastError() const;
  absl::Status Damaged(std::string_view how) const;

  std::string path_ = ":memory:";
  UniqueFd folder_lock_;
  std::atomic<bool> writable_ = true;
  std::mutex mutex_;
  bool has_reserve_ = false;
  sqlite3* connection_ = nullptr;
};

}  // namespace gpuyard::server
