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
          uuids TEXT NOT NULL,  -- In granted order, with commas.
          min_memory_bytes INTEGER NOT NULL,
          model TEXT NOT NULL,
          devices TEXT NOT NULL,
          share_bytes INTEGER NOT NULL,
          boot_id TEXT NOT NULL,  -- These four are the holder's; pid is 0 if there is none.
          pid_namespace INTEGER NOT NULL,
          pid INTEGER NOT NULL,
          start_time INTEGER NOT NULL,
          process_space TEXT NOT NULL,  -- The server's boot and PID namespace.
          processes TEXT NOT NULL,  -- Those that work under it, as pid:start_time with commas.
          grant_ticks INTEGER NOT NULL,
          has_command INTEGER NOT NULL,
          replaceable INTEGER NOT NULL,
          by_heartbeat INTEGER NOT NULL,
          confirmed INTEGER NOT NULL,
          ending TEXT NOT NULL,  -- Empty while it is held.
          end_cause TEXT NOT NULL,
          create_time INTEGER NOT NULL,
          grant_time INTEGER NOT NULL,
          expire_time INTEGER NOT NULL  -- 0 if it is not timed.
        ) STRICT;
        CREATE TABLE drains (uuid TEXT PRIMARY KEY, reason TEXT NOT NULL) STRICT
      )sql",
  });
  return kMigrations;
}

}  // namespace gpuyard::server
