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

  // From its end on.
  std::optional<WallTime> end_time;
  bool deleted = false;
  std::vector<std::string> devices;
  double wait_seconds = 0;
  double run_seconds = 0;
  absl::Status status;
};

// Oldest first.
absl::StatusOr<std::vector<StoredJob>> LoadJobs(Database& database);
Statement SaveJob(const StoredJob& job);
Statement ForgetJob(const std::string& id);

}  // namespace gpuyard::server
