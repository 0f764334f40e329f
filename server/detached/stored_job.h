#pragma once

#include <chrono>
#include <map>
#include <optional>

#include "server/store/database.h"

namespace gpuyard::server {

// A detached job's row in the database.
struct StoredJob {
  std::string id;
  std::string owner;
  std::string request_id;
  int32_t priority = 0;
  int64_t nodes = 0;
  std::map<std::string, int64_t> models;  // Their sizes, by id. Empty once it has ended.
  WallTime create_time;
  int64_t disk_bytes = 0;  // Without its models.
  int32_t attempts = 0;
  int32_t excused = 0;
  // Of its request, with resident inputs taken by their values and by their ids. They are empty if
  // it has no request id, or if it ended under release 0.1.0.
  std::string fingerprint;
  std::string fingerprint_by_ids;

  // From its end on.
  std::optional<WallTime> end_time;
  // When its owner first got its result or its error, or gave that up.
  std::optional<WallTime> fetch_time;
  bool deleted = false;
  std::vector<std::string> devices;
  double wait_seconds = 0;
  double run_seconds = 0;
  absl::Status status;
};

// Whether `request` asks for the same work as the `earlier` job that has its request id.
bool Repeats(const StoredJob& request, const StoredJob& earlier);

// Oldest first.
absl::StatusOr<std::vector<StoredJob>> LoadJobs(Database& database);
Statement SaveJob(const StoredJob& job);
Statement SaveFetchTime(const StoredJob& job);
Statement ForgetJob(const std::string& id);

}  // namespace gpuyard::server
