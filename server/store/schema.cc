#include "server/store/schema.h"

#include <array>

namespace gpuyard::server {

std::span<const char* const> Migrations() {
  // Add to the end, and never change one that has been released.
  static constexpr auto kMigrations = std::to_array<const char*>({
      // Times are microseconds since 1970.
      R"sql(
        CREATE TABLE leases (
          id TEXT PRIMARY KEY,
          key TEXT NOT NULL,
          request_id TEXT NOT NULL,
          owner TEXT NOT NULL,
          purpose TEXT NOT NULL,
          uuids TEXT NOT NULL,  -- In granted order. Lists have commas.
          min_memory_bytes INTEGER NOT NULL,
          model TEXT NOT NULL,
          devices TEXT NOT NULL,
          share_bytes INTEGER NOT NULL,
          create_time INTEGER NOT NULL,
          grant_time INTEGER NOT NULL,
          term_ends INTEGER,
          confirmed INTEGER NOT NULL,
          ending INTEGER NOT NULL,
          ending_cause TEXT NOT NULL,
          holder_boot_id TEXT NOT NULL,
          holder_pid_namespace INTEGER NOT NULL,
          holder_pid INTEGER NOT NULL,  -- 0 if there is none.
          holder_start_time INTEGER NOT NULL,
          by_heartbeat INTEGER NOT NULL,
          server_boot_id TEXT NOT NULL,
          server_pid_namespace INTEGER NOT NULL,
          members TEXT NOT NULL,  -- The rest are its Family. A process is pid:start_time.
          askers TEXT NOT NULL,
          since TEXT NOT NULL,
          until TEXT NOT NULL,
          of_shell INTEGER NOT NULL,
          has_command INTEGER NOT NULL
        ) STRICT;
        CREATE TABLE drains (uuid TEXT PRIMARY KEY, cause TEXT NOT NULL) STRICT
      )sql",
      R"sql(
        CREATE TABLE usage (
          hour INTEGER NOT NULL,  -- Since 1970.
          user TEXT NOT NULL,
          job_seconds REAL NOT NULL,
          leased_seconds REAL NOT NULL,
          unleased_seconds REAL NOT NULL,
          PRIMARY KEY (hour, user)
        ) STRICT, WITHOUT ROWID
      )sql",
      R"sql(
        CREATE TABLE server (node_id TEXT NOT NULL) STRICT;
        INSERT INTO server VALUES (lower(hex(randomblob(4))));
        CREATE TABLE jobs (
          id TEXT PRIMARY KEY,
          owner TEXT NOT NULL,
          request_id TEXT NOT NULL,
          priority INTEGER NOT NULL,
          nodes INTEGER NOT NULL,
          models TEXT NOT NULL,
          create_time INTEGER NOT NULL,
          disk_bytes INTEGER NOT NULL,  -- Until it ends, with room for its result.
          attempts INTEGER NOT NULL,
          excused INTEGER NOT NULL,  -- The attempts that ended through no fault of the job's.
          end_time INTEGER,
          deleted INTEGER NOT NULL,
          devices TEXT NOT NULL,
          wait_seconds REAL NOT NULL,
          run_seconds REAL NOT NULL,
          error_code INTEGER NOT NULL,  -- As in gRPC, so 0 for none.
          error_reason TEXT NOT NULL,
          error_message TEXT NOT NULL,
          error_fields TEXT NOT NULL  -- A JSON object.
        ) STRICT;
        CREATE UNIQUE INDEX jobs_by_request ON jobs (owner, request_id) WHERE request_id != ''
      )sql",
      // An earlier purpose may be a whole command line, so it becomes as private as one.
      R"sql(
        ALTER TABLE leases ADD command_line TEXT NOT NULL DEFAULT '';
        ALTER TABLE leases ADD replaceable INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE leases ADD watcher_pid INTEGER;  -- NULL if it has no watcher.
        ALTER TABLE leases ADD heirs TEXT NOT NULL DEFAULT '';
        ALTER TABLE leases ADD holder_uid INTEGER NOT NULL DEFAULT -1;
        UPDATE leases SET command_line = purpose, purpose = '', replaceable = of_shell
      )sql",
      R"sql(
        ALTER TABLE jobs ADD fetch_time INTEGER;
        ALTER TABLE jobs ADD fingerprint TEXT NOT NULL DEFAULT '';
        ALTER TABLE jobs ADD fingerprint_by_ids TEXT NOT NULL DEFAULT '';
        UPDATE jobs SET fetch_time = end_time WHERE deleted;
        CREATE TABLE tensors (
          id TEXT PRIMARY KEY,  -- Also the name of its file.
          owner TEXT NOT NULL,
          name TEXT NOT NULL,
          dtype TEXT NOT NULL,
          shape TEXT NOT NULL,
          device TEXT NOT NULL,
          expire_time INTEGER NOT NULL,
          request_id TEXT NOT NULL,
          keep_index INTEGER NOT NULL,
          fingerprint TEXT NOT NULL,
          digest TEXT NOT NULL,
          UNIQUE (owner, name)
        ) STRICT
      )sql",
      // In earlier rows these stay 0, which means that neither the load nor the power is known.
      R"sql(
        ALTER TABLE usage ADD used_seconds REAL NOT NULL DEFAULT 0;
        ALTER TABLE usage ADD idle_seconds REAL NOT NULL DEFAULT 0;
        ALTER TABLE usage ADD metered_seconds REAL NOT NULL DEFAULT 0;
        ALTER TABLE usage ADD joules REAL NOT NULL DEFAULT 0
      )sql",
      // A row has the sum and the count of each reading, and how often the device was in each
      // state.
      R"sql(
        CREATE TABLE device_history (
          step INTEGER NOT NULL,  -- In seconds, as is the start.
          start INTEGER NOT NULL,
          device TEXT NOT NULL,
          busy_sum REAL NOT NULL, busy_count INTEGER NOT NULL,
          utilization_sum REAL NOT NULL, utilization_count INTEGER NOT NULL,
          memory_sum REAL NOT NULL, memory_count INTEGER NOT NULL,
          temperature_sum REAL NOT NULL, temperature_count INTEGER NOT NULL,
          power_sum REAL NOT NULL, power_count INTEGER NOT NULL,
          faulty INTEGER NOT NULL, draining INTEGER NOT NULL, leased INTEGER NOT NULL,
          occupied INTEGER NOT NULL, busy INTEGER NOT NULL, idle INTEGER NOT NULL,
          PRIMARY KEY (step, start, device)
        ) STRICT, WITHOUT ROWID
      )sql",
      // Lengths of time are in nanoseconds.
      R"sql(
        ALTER TABLE leases ADD time_limit INTEGER;
        ALTER TABLE leases ADD stop_grace INTEGER;
        ALTER TABLE leases ADD gap_end INTEGER;
        CREATE TABLE waiting_leases (
          id TEXT PRIMARY KEY,
          request_id TEXT NOT NULL,
          owner TEXT NOT NULL,
          purpose TEXT NOT NULL,
          command_line TEXT NOT NULL,
          count INTEGER NOT NULL,
          min_memory_bytes INTEGER NOT NULL,
          model TEXT NOT NULL,
          devices TEXT NOT NULL,
          share_bytes INTEGER NOT NULL,
          time_limit INTEGER,
          create_time INTEGER NOT NULL,
          holder_boot_id TEXT NOT NULL,
          holder_pid_namespace INTEGER NOT NULL,
          holder_pid INTEGER NOT NULL,
          holder_start_time INTEGER NOT NULL,
          by_heartbeat INTEGER NOT NULL,
          has_quota INTEGER NOT NULL
        ) STRICT;
        CREATE TABLE bookings (
          id TEXT PRIMARY KEY,
          request_id TEXT NOT NULL,
          owner TEXT NOT NULL,
          group_name TEXT NOT NULL,
          purpose TEXT NOT NULL,
          uuids TEXT NOT NULL,
          count INTEGER NOT NULL,
          min_memory_bytes INTEGER NOT NULL,
          model TEXT NOT NULL,
          devices TEXT NOT NULL,
          create_time INTEGER NOT NULL,
          start_time INTEGER NOT NULL,
          end_time INTEGER NOT NULL
        ) STRICT;
        CREATE TABLE recent_use (
          user TEXT PRIMARY KEY,
          gpu_seconds REAL NOT NULL,
          time INTEGER NOT NULL  -- At which it was that much.
        ) STRICT
      )sql",
      R"sql(
        CREATE TABLE commands (
          id INTEGER PRIMARY KEY AUTOINCREMENT,  -- So SQLite remembers the highest that there was.
          owner TEXT NOT NULL,
          by_admin INTEGER NOT NULL,
          spool TEXT NOT NULL,
          spool_entry TEXT NOT NULL,
          name TEXT NOT NULL,
          gpu_count INTEGER NOT NULL,
          min_memory_bytes INTEGER NOT NULL,
          model TEXT NOT NULL,
          devices TEXT NOT NULL,
          share_bytes INTEGER NOT NULL,
          priority INTEGER NOT NULL,
          time_limit_nanoseconds INTEGER,
          after_ids TEXT NOT NULL,
          retry_of INTEGER NOT NULL,
          state TEXT NOT NULL,
          cause TEXT NOT NULL,
          cancelling INTEGER NOT NULL,
          retried_as INTEGER NOT NULL,
          create_time INTEGER NOT NULL,
          start_time INTEGER,
          end_time INTEGER,
          exit_status INTEGER,
          gpus TEXT NOT NULL,
          lease_id TEXT NOT NULL,
          peak_memory_bytes INTEGER,
          mean_utilization_percent REAL,
          supervisor_boot_id TEXT NOT NULL,
          supervisor_pid_namespace INTEGER NOT NULL,
          supervisor_pid INTEGER NOT NULL,
          supervisor_start_time INTEGER NOT NULL
        ) STRICT
      )sql",
      R"sql(
        CREATE TABLE named_models (
          owner TEXT NOT NULL,
          name TEXT NOT NULL,
          shared INTEGER NOT NULL,
          reserved INTEGER NOT NULL,
          keep_loaded INTEGER NOT NULL,
          current_version INTEGER NOT NULL,
          last_version INTEGER NOT NULL,
          PRIMARY KEY (owner, name)
        ) STRICT;
        CREATE TABLE model_versions (
          id TEXT PRIMARY KEY,  -- Also the start of its files' names.
          owner TEXT NOT NULL,
          name TEXT NOT NULL,
          version INTEGER NOT NULL,
          publish_time INTEGER NOT NULL,
          request_id TEXT NOT NULL,
          fingerprint TEXT NOT NULL,
          models TEXT NOT NULL,
          disk_bytes INTEGER NOT NULL,
          row_proof INTEGER NOT NULL,
          row_reason TEXT NOT NULL,
          UNIQUE (owner, name, version)
        ) STRICT
      )sql",
  });
  return kMigrations;
}

}  // namespace gpuyard::server
