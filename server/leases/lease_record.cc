#include "server/leases/lease_record.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

std::string KeyText(ProcessKey key) { return absl::StrCat(key.pid, ":", key.start_time); }

std::string KeysText(const std::set<ProcessKey>& keys) {
  return absl::StrJoin(keys, ",", [](std::string* out, ProcessKey key) { *out += KeyText(key); });
}

SqlValue LengthValue(std::optional<Clock::duration> length) {
  return length.has_value() ? SqlValue(std::chrono::nanoseconds(*length).count()) : SqlValue();
}

// Reads a row's columns in order.
class Columns {
 public:
  explicit Columns(const Row& row) : row_(row) {}

  int64_t Integer() { return row_.Integer(next_++); }
  bool Flag() { return Integer() != 0; }
  std::string Text() { return row_.Text(next_++); }
  std::vector<std::string> List() { return absl::StrSplit(Text(), ',', absl::SkipEmpty()); }
  std::optional<int64_t> OptionalInteger() {
    const int64_t* value = std::get_if<int64_t>(&row_.values[next_++]);
    return value == nullptr ? std::nullopt : std::optional(*value);
  }
  std::optional<WallTime> Time() { return row_.Time(next_++); }
  std::optional<Clock::duration> Length() {
    const std::optional<int64_t> nanoseconds = OptionalInteger();
    if (!nanoseconds.has_value()) return std::nullopt;
    return std::chrono::nanoseconds(*nanoseconds);
  }
  // Its pid is 0 if there is none.
  ProcessIdentity Process() {
    return {.boot_id = Text(),
            .pid_namespace = static_cast<uint64_t>(Integer()),
            .pid = static_cast<int32_t>(Integer()),
            .start_time = static_cast<uint64_t>(Integer())};
  }

  std::set<ProcessKey> Keys() {
    std::set<ProcessKey> keys;
    for (const std::string& text : List()) {
      const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(text, ':');
      ProcessKey key;
      if (absl::SimpleAtoi(parts.first, &key.pid) &&
          absl::SimpleAtoi(parts.second, &key.start_time)) {
        keys.insert(key);
      }
    }
    return keys;
  }

  ProcessKey Key() {
    const std::set<ProcessKey> keys = Keys();
    return keys.empty() ? ProcessKey() : *keys.begin();
  }

 private:
  const Row& row_;
  size_t next_ = 0;
};

// In the order of the table's columns, as is SaveLease.
LeaseRecord ReadLeaseRow(Columns row, const ProcessIdentity& server) {
  LeaseRecord record{.phase = LeaseRecord::Phase::kGranted};
  Lease& lease = record.lease;
  lease.id = row.Text();
  record.key = row.Text();
  record.request_id = row.Text();
  lease.owner = row.Text();
  lease.purpose = row.Text();
  record.uuids = row.List();
  lease.wish = {.count = static_cast<int32_t>(record.uuids.size()),
                .min_memory_bytes = row.Integer(),
                .model = row.Text(),
                .devices = row.List(),
                .memory_bytes = row.Integer()};
  lease.create_time = row.Time().value_or(WallTime());
  lease.grant_time = row.Time().value_or(WallTime());
  record.term_ends = row.Time();
  record.confirmed = row.Flag();
  record.ending = static_cast<Ending>(std::clamp<int64_t>(row.Integer(), 0, 3));
  lease.cause = row.Text();
  const ProcessIdentity holder = row.Process();
  if (holder.pid != 0) lease.holder = holder;
  lease.by_heartbeat = row.Flag();
  const bool same_boot = row.Text() == server.boot_id;
  const bool same_namespace = static_cast<uint64_t>(row.Integer()) == server.pid_namespace;
  const bool holder_was_seen = lease.holder.has_value() && !lease.by_heartbeat;
  Family family{.members = row.Keys(),
                .askers = row.Keys(),
                .since = row.Key(),
                .until = row.Key(),
                .of_shell = row.Flag(),
                .has_command = row.Flag()};
  lease.command_line = row.Text();
  record.replacement.allowed = row.Flag();
  const std::optional<int64_t> watcher = row.OptionalInteger();
  family.heirs = row.Keys();
  family.holder_uid = row.Integer();
  lease.time_limit = row.Length();
  record.stop_grace = row.Length().value_or(Clock::duration());
  record.gap_end = row.Time();
  if (watcher.has_value() && same_boot) {
    record.watcher.Expect(same_namespace ? static_cast<int32_t>(*watcher) : 0, kRestartGrace);
  }
  // Only a watcher remembers whether a job has run.
  record.replacement.used = !record.watcher.present();
  if (same_boot && same_namespace) {
    record.family = std::move(family);
    if (holder_was_seen) record.family.holder = ProcessKey{holder.start_time, holder.pid};
  } else if (holder_was_seen && same_boot) {
    lease.by_heartbeat = true;
  } else if (holder_was_seen) {
    record.ending = Ending::kRevoked;
    lease.cause = "the machine restarted";
  }
  lease.state = record.ending == Ending::kNone ? Lease::State::kHeld : Lease::State::kEnding;
  return record;
}

// In the order of the table's columns, as is SavePlace.
LeaseRecord ReadPlaceRow(Columns row) {
  LeaseRecord record{.place = LeaseRecord::Place::kStored};
  Lease& lease = record.lease;
  lease.id = row.Text();
  record.request_id = row.Text();
  lease.owner = row.Text();
  lease.purpose = row.Text();
  lease.command_line = row.Text();
  lease.wish = {.count = static_cast<int32_t>(row.Integer()),
                .min_memory_bytes = row.Integer(),
                .model = row.Text(),
                .devices = row.List(),
                .memory_bytes = row.Integer()};
  lease.time_limit = row.Length();
  lease.create_time = row.Time().value_or(WallTime());
  if (const ProcessIdentity holder = row.Process(); holder.pid != 0) lease.holder = holder;
  lease.by_heartbeat = row.Flag();
  record.has_quota = row.Flag();
  return record;
}

}  // namespace

void LeaseRecord::BeginEnding(Ending how, std::string cause) {
  if (how <= ending) return;
  ending = how;
  lease.state = Lease::State::kEnding;
  lease.cause = std::move(cause);
  ++version;
}

absl::StatusOr<StoredLeases> LoadLeases(Database& database, const ProcessIdentity& server) {
  ASSIGN_OR_RETURN(const std::vector<Row> leases,
                   database.Query({"SELECT * FROM leases ORDER BY create_time"}));
  ASSIGN_OR_RETURN(const std::vector<Row> drains,
                   database.Query({"SELECT uuid, cause FROM drains"}));
  ASSIGN_OR_RETURN(const std::vector<Row> places,
                   database.Query({"SELECT * FROM waiting_leases ORDER BY create_time, rowid"}));
  StoredLeases stored;
  ASSIGN_OR_RETURN(stored.bookings, LoadBookings(database));
  ASSIGN_OR_RETURN(stored.recent_use, RecentUse::Load(database));
  stored.leases.reserve(leases.size() + places.size());
  for (const Row& row : leases) stored.leases.push_back(ReadLeaseRow(Columns(row), server));
  for (const Row& row : places) stored.leases.push_back(ReadPlaceRow(Columns(row)));
  for (const Row& row : drains) stored.drains[row.Text(0)] = row.Text(1);
  return stored;
}

Statement SaveLease(const LeaseRecord& record, const ProcessIdentity& server) {
  const Lease& lease = record.lease;
  const Family& family = record.family;
  const ProcessIdentity holder = lease.holder.value_or(ProcessIdentity());
  const std::optional<int32_t> watcher = record.watcher.pid();
  const auto integer = [](auto value) { return static_cast<int64_t>(value); };
  return {
      "REPLACE INTO leases VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,"
      "?,?,?,?,?,?,?,?)",
      {lease.id,
       record.key,
       record.request_id,
       lease.owner,
       lease.purpose,
       absl::StrJoin(record.uuids, ","),
       lease.wish.min_memory_bytes,
       lease.wish.model,
       absl::StrJoin(lease.wish.devices, ","),
       lease.wish.memory_bytes,
       TimeValue(lease.create_time),
       TimeValue(lease.grant_time),
       TimeValue(record.term_ends),
       integer(record.confirmed),
       integer(record.ending),
       record.ending == LeaseRecord::Ending::kNone ? "" : lease.cause,
       holder.boot_id,
       integer(holder.pid_namespace),
       integer(holder.pid),
       integer(holder.start_time),
       integer(lease.by_heartbeat),
       server.boot_id,
       integer(server.pid_namespace),
       KeysText(family.members),
       KeysText(family.askers),
       KeyText(family.since),
       KeyText(family.until),
       integer(family.of_shell),
       integer(family.has_command),
       lease.command_line,
       integer(record.replacement.allowed),
       watcher.has_value() ? SqlValue(integer(*watcher)) : SqlValue(),
       KeysText(family.heirs),
       family.holder_uid,
       LengthValue(lease.time_limit),
       LengthValue(record.stop_grace),
       TimeValue(record.gap_end)}};
}

Statement ForgetLease(const std::string& id) { return {"DELETE FROM leases WHERE id = ?", {id}}; }

Statement SavePlace(const LeaseRecord& request) {
  const Lease& lease = request.lease;
  const ProcessIdentity holder = lease.holder.value_or(ProcessIdentity());
  const auto integer = [](auto value) { return static_cast<int64_t>(value); };
  return {"REPLACE INTO waiting_leases VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)",
          {lease.id, request.request_id, lease.owner, lease.purpose, lease.command_line,
           integer(lease.wish.count), lease.wish.min_memory_bytes, lease.wish.model,
           absl::StrJoin(lease.wish.devices, ","), lease.wish.memory_bytes,
           LengthValue(lease.time_limit), TimeValue(lease.create_time), holder.boot_id,
           integer(holder.pid_namespace), integer(holder.pid), integer(holder.start_time),
           integer(lease.by_heartbeat), integer(request.has_quota)}};
}

Statement ForgetPlace(const std::string& id) {
  return {"DELETE FROM waiting_leases WHERE id = ?", {id}};
}

Statement SaveDrain(const std::string& uuid, const std::string& cause) {
  if (cause.empty()) return {"DELETE FROM drains WHERE uuid = ?", {uuid}};
  return {"REPLACE INTO drains VALUES (?, ?)", {uuid, cause}};
}

}  // namespace gpuyard::server
