// What the server knows of a queued command, and its row. commands.proto explains the fields.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "server/leases/lease.h"
#include "server/store/database.h"

namespace gpuyard::server {

enum class CommandState : uint8_t {
  kWaiting,
  kRunning,
  kSucceeded,
  kFailed,
  kCancelled,
  kStopped,
  kInterrupted,
  kSkipped,
};

std::string_view CommandStateName(CommandState state);
// Fails with INVALID_REQUEST, and lists the names.
absl::StatusOr<CommandState> ParseCommandState(std::string_view name);

// What a user asks for.
struct CommandSpec {
  std::string spool_entry;
  std::string name;
  GpuWish wish;
  int32_t priority = 0;
  std::optional<Clock::duration> time_limit;
  std::vector<int64_t> after;
  int64_t retry_of = 0;
};

struct CommandRecord {
  bool ended() const { return state > CommandState::kRunning; }

  int64_t id = 0;
  std::string owner;
  bool by_admin = false;  // Admins have no quota.
  std::string spool;
  CommandSpec spec;
  CommandState state = CommandState::kWaiting;
  std::string cause;  // Why it ended, or why it is being cancelled.
  bool cancelling = false;
  int64_t retried_as = 0;
  WallTime create_time;
  std::optional<WallTime> start_time;
  std::optional<WallTime> end_time;
  std::optional<int32_t> exit_status;
  std::vector<std::string> gpus;
  std::string lease_id;
  std::optional<int64_t> peak_memory_bytes;
  std::optional<double> mean_utilization_percent;
  ProcessIdentity supervisor;

  // This is not stored. It ran, and now its supervisor, its lease and its runner are all gone. It
  // is shown as interrupted, although its next runner may still find its exit status in the spool.
  bool abandoned = false;
};

struct StoredCommands {
  std::vector<CommandRecord> commands;  // By id.
  int64_t last_id = 0;
};

absl::StatusOr<StoredCommands> LoadCommands(Database& database);
Statement SaveCommand(const CommandRecord& command);
Statement ForgetCommand(int64_t id);

}  // namespace gpuyard::server
