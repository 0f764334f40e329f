#include "server/detached/stored_job.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <nlohmann/json.hpp>

#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

ErrorFieldMap ReadFields(const std::string& text) {
  ErrorFieldMap fields;
  const nlohmann::json object = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) return fields;
  for (const auto& [key, value] : object.items()) {
    if (value.is_string()) fields[key] = value;
  }
  return fields;
}

StoredJob ReadJob(const Row& row) {
  StoredJob job{.id = row.Text(0),
                .owner = row.Text(1),
                .request_id = row.Text(2),
                .priority = static_cast<int32_t>(row.Integer(3)),
                .nodes = row.Integer(4),
                .create_time = row.Time(6).value_or(WallTime()),
                .disk_bytes = row.Integer(7),
                .attempts = static_cast<int32_t>(row.Integer(8)),
                .excused = static_cast<int32_t>(row.Integer(9)),
                .fingerprint = row.Text(20),
                .fingerprint_by_ids = row.Text(21),
                .end_time = row.Time(10),
                .fetch_time = row.Time(19),
                .deleted = row.Integer(11) != 0,
                .devices = absl::StrSplit(row.Text(12), ',', absl::SkipEmpty()),
                .wait_seconds = row.Real(13),
                .run_seconds = row.Real(14),
                .status = MakeError(static_cast<absl::StatusCode>(row.Integer(15)), row.Text(16),
                                    row.Text(17), ReadFields(row.Text(18)))};
  for (const std::string_view model : absl::StrSplit(row.Text(5), ',', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(model, ':');
    if (int64_t bytes = 0; absl::SimpleAtoi(parts.second, &bytes)) job.models[parts.first] = bytes;
  }
  return job;
}

}  // namespace

bool Repeats(const StoredJob& request, const StoredJob& earlier) {
  // Release 0.1.0 kept nothing else of a request once its job had ended.
  if (earlier.fingerprint.empty()) return request.nodes == earlier.nodes;
  return request.fingerprint == earlier.fingerprint ||
         request.fingerprint_by_ids == earlier.fingerprint_by_ids;
}

absl::StatusOr<std::vector<StoredJob>> LoadJobs(Database& database) {
  ASSIGN_OR_RETURN(
      const std::vector<Row> rows,
      database.Query({"SELECT id, owner, request_id, priority, nodes, models, create_time, "
                      "disk_bytes, attempts, excused, end_time, deleted, devices, wait_seconds, "
                      "run_seconds, error_code, error_reason, error_message, error_fields, "
                      "fetch_time, fingerprint, fingerprint_by_ids "
                      "FROM jobs ORDER BY create_time"}));
  std::vector<StoredJob> jobs;
  jobs.reserve(rows.size());
  for (const Row& row : rows) jobs.push_back(ReadJob(row));
  return jobs;
}

Statement SaveJob(const StoredJob& job) {
  const std::string fields = nlohmann::json(ErrorFields(job.status))
                                 .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return {
      "INSERT OR REPLACE INTO jobs VALUES "
      "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
      {job.id,
       job.owner,
       job.request_id,
       int64_t{job.priority},
       job.nodes,
       absl::StrJoin(job.models, ",", absl::PairFormatter(":")),
       TimeValue(job.create_time),
       job.disk_bytes,
       int64_t{job.attempts},
       int64_t{job.excused},
       TimeValue(job.end_time),
       int64_t{job.deleted},
       absl::StrJoin(job.devices, ","),
       job.wait_seconds,
       job.run_seconds,
       int64_t{job.status.raw_code()},
       ErrorReason(job.status),
       std::string(job.status.message()),
       fields,
       TimeValue(job.fetch_time),
       job.fingerprint,
       job.fingerprint_by_ids}};
}

Statement SaveFetchTime(const StoredJob& job) {
  return {"UPDATE jobs SET fetch_time = ? WHERE id = ?", {TimeValue(job.fetch_time), job.id}};
}

Statement ForgetJob(const std::string& id) { return {"DELETE FROM jobs WHERE id = ?", {id}}; }

}  // namespace gpuyard::server
