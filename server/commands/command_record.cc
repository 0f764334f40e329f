#include "server/commands/command_record.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

constexpr auto kCommandStateNames =
    std::to_array<std::string_view>({"waiting", "running", "succeeded", "failed", "cancelled",
                                     "stopped", "interrupted", "skipped"});

template <typename Stored, typename Value>
SqlValue OrNull(const std::optional<Value>& value) {
  return value.has_value() ? SqlValue(static_cast<Stored>(*value)) : SqlValue();
}

// In the order of the table's columns, as is SaveCommand.
absl::StatusOr<CommandRecord> ReadCommandRow(const Row& row) {
  size_t column = 0;
  const auto integer = [&] { return row.Integer(column++); };
  const auto text = [&] { return row.Text(column++); };
  const auto time = [&] { return row.Time(column++); };
  const auto list = [&]() -> std::vector<std::string> {
    return absl::StrSplit(text(), ',', absl::SkipEmpty());
  };
  const auto skip_null = [&] {
    const bool is_null = std::holds_alternative<std::monostate>(row.values[column]);
    if (is_null) ++column;
    return is_null;
  };

  CommandRecord command{
      .id = integer(), .owner = text(), .by_admin = integer() != 0, .spool = text()};
  CommandSpec& spec = command.spec;
  spec.spool_entry = text();
  spec.name = text();
  spec.wish = {.count = static_cast<int32_t>(integer()),
               .min_memory_bytes = integer(),
               .model = text(),
               .devices = list(),
               .memory_bytes = integer()};
  spec.priority = static_cast<int32_t>(integer());
  if (!skip_null()) spec.time_limit = std::chrono::nanoseconds(integer());
  for (const std::string& word : list()) {
    if (int64_t id = 0; absl::SimpleAtoi(word, &id)) spec.after.push_back(id);
  }
  spec.retry_of = integer();
  ASSIGN_OR_RETURN(command.state, ParseCommandState(text()));
  command.cause = text();
  command.cancelling = integer() != 0;
  command.retried_as = integer();
  command.create_time = time().value_or(WallTime());
  command.start_time = time();
  command.end_time = time();
  if (!skip_null()) command.exit_status = static_cast<int32_t>(integer());
  command.gpus = list();
  command.lease_id = text();
  if (!skip_null()) command.peak_memory_bytes = integer();
  if (!skip_null()) command.mean_utilization_percent = row.Real(column++);
  command.supervisor = {.boot_id = text(),
                        .pid_namespace = static_cast<uint64_t>(integer()),
                        .pid = static_cast<int32_t>(integer()),
                        .start_time = static_cast<uint64_t>(integer())};
  return command;
}

}  // namespace

std::string_view CommandStateName(CommandState state) {
  return kCommandStateNames[static_cast<size_t>(state)];
}

absl::StatusOr<CommandState> ParseCommandState(std::string_view name) {
  const auto* const found = std::ranges::find(kCommandStateNames, name);
  if (found != kCommandStateNames.end()) {
    return static_cast<CommandState>(found - kCommandStateNames.begin());
  }
  return InvalidArgument("INVALID_REQUEST",
                         absl::StrCat(Quote(name), " is not a command's state; the states are ",
                                      absl::StrJoin(kCommandStateNames, ", ")));
}

absl::StatusOr<StoredCommands> LoadCommands(Database& database) {
  ASSIGN_OR_RETURN(const std::vector<Row> rows,
                   database.Query({"SELECT * FROM commands ORDER BY id"}));
  ASSIGN_OR_RETURN(const std::vector<Row> last,
                   database.Query({"SELECT seq FROM sqlite_sequence WHERE name = 'commands'"}));
  StoredCommands stored{.last_id = last.empty() ? 0 : last[0].Integer(0)};
  for (const Row& row : rows) {
    ASSIGN_OR_RETURN(stored.commands.emplace_back(), ReadCommandRow(row));
  }
  return stored;
}

Statement SaveCommand(const CommandRecord& command) {
  const CommandSpec& spec = command.spec;
  const ProcessIdentity& supervisor = command.supervisor;
  return {
      "INSERT OR REPLACE INTO commands VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
      "?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
      {command.id,
       command.owner,
       static_cast<int64_t>(command.by_admin),
       command.spool,
       spec.spool_entry,
       spec.name,
       int64_t{spec.wish.count},
       spec.wish.min_memory_bytes,
       spec.wish.model,
       absl::StrJoin(spec.wish.devices, ","),
       spec.wish.memory_bytes,
       int64_t{spec.priority},
       spec.time_limit ? SqlValue(std::chrono::nanoseconds(*spec.time_limit).count()) : SqlValue(),
       absl::StrJoin(spec.after, ","),
       spec.retry_of,
       std::string(CommandStateName(command.state)),
       command.cause,
       static_cast<int64_t>(command.cancelling),
       command.retried_as,
       TimeValue(command.create_time),
       TimeValue(command.start_time),
       TimeValue(command.end_time),
       OrNull<int64_t>(command.exit_status),
       absl::StrJoin(command.gpus, ","),
       command.lease_id,
       OrNull<int64_t>(command.peak_memory_bytes),
       OrNull<double>(command.mean_utilization_percent),
       supervisor.boot_id,
       static_cast<int64_t>(supervisor.pid_namespace),
       int64_t{supervisor.pid},
       static_cast<int64_t>(supervisor.start_time)}};
}

Statement ForgetCommand(int64_t id) { return {"DELETE FROM commands WHERE id = ?", {id}}; }

}  // namespace gpuyard::server
