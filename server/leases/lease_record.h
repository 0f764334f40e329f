// All that the server knows of a lease, and the part of that which is stored.
#pragma once

#include <limits>
#include <map>

#include "server/base/executor.h"
#include "server/leases/booking.h"
#include "server/leases/cards.h"
#include "server/leases/family.h"
#include "server/leases/recent_use.h"
#include "server/leases/watcher.h"
#include "server/store/database.h"

namespace gpuyard::server {

// After a restart, clients get this much longer to connect again.
inline constexpr std::chrono::seconds kRestartGrace{20};

// Gets a lease while it waits, and last when it is granted or refused. `key` proves who holds it.
using LeaseListener = std::function<void(absl::StatusOr<Lease> lease, const std::string& key)>;

struct LeaseRecord {
  enum class Phase : uint8_t { kQueued, kClearing, kStoring, kGranted };
  // Whichever it is, the lease lasts until its processes have left its GPUs. These are stored.
  enum class Ending : uint8_t {
    kNone = 0,
    kSilent = 1,    // A word from its holder revives it.
    kFinished = 2,  // It also waits for the processes that were given it.
    kRevoked = 3,
  };

  // Of a request's place in the queue, which a restart keeps.
  enum class Place : uint8_t { kUnstored, kStoring, kStored };

  // For a lease that its holder's next request may replace. shell_leases.h has the rules.
  struct Replacement {
    bool allowed = false;
    bool used = false;      // A job has run on it.
    bool exported = false;  // Its GPUs were in the environment of the holder's latest request.
    std::optional<Clock::time_point> idle_since;  // After that request, while it is exported.
    std::string replaced;  // The id of an unused lease that was given up for this one.
  };

  bool queued() const { return phase == Phase::kQueued; }
  bool granted() const { return phase == Phase::kGranted; }
  // False for a request that waits for its owner's quota.
  bool WaitsForGpus() const { return !granted() && !over_quota; }
  // It does nothing if the lease is already ending in this way, or in a firmer one.
  void BeginEnding(Ending how, std::string cause);

  Lease lease;
  uint64_t number = 0;  // In order of arrival.
  std::string key;
  std::string request_id;
  Phase phase = Phase::kQueued;
  Ending ending = Ending::kNone;
  std::vector<int> cards;
  std::vector<std::string> uuids;  // After a restart, also of cards that the server now lacks.
  Family family;
  Watcher watcher;
  Replacement replacement;
  // Rounds before this one looked at the processes too early to judge it.
  uint64_t first_round = 0;

  // Until it is granted.
  Demand demand;
  // The queue is in the order of these. turns.h sets them.
  std::pair<double, uint64_t> turn = {std::numeric_limits<double>::infinity(), 0};
  std::optional<std::pair<int64_t, int64_t>> rank;
  std::optional<WallTime> first_since;  // When it became the first of its owner's requests.
  Place place = Place::kUnstored;
  // After a restart, it keeps its place this long for its caller to ask again.
  std::optional<Clock::time_point> absent_until;
  bool in_contention = false;  // Its first round has ended.
  bool has_quota = true;
  bool over_quota = false;
  bool took_own_cards = false;  // Its holder is still on them, so it can have no others.
  int32_t asker_pid = 0;
  std::optional<Clock::duration> wait;
  Clock::time_point arrival;
  Clock::time_point clearing_since;
  std::map<uint64_t, LeaseListener> listeners;
  std::pair<int32_t, std::string> last_told;  // Its place and cause.
  std::optional<WallTime> told_start;
  Clock::time_point told_at;

  // From then on.
  std::optional<WallTime> term_ends;  // Of a timed lease, whatever the server's cap.
  Clock::duration stop_grace{};       // The last part of the term, in which its command is stopped.
  std::optional<WallTime> gap_end;  // If it went ahead of a waiter, when that one needs its cards.
  bool confirmed = false;
  Clock::duration silence{};
  std::set<ProcessKey> seen_on_gpus;

  uint64_t version = 0;  // Of what is to be stored.
  uint64_t stored_version = 0;
  bool family_changed = false;
  Clock::time_point last_saved;
};

using Phase = LeaseRecord::Phase;
using Place = LeaseRecord::Place;
using Ending = LeaseRecord::Ending;
using LeaseRecords = std::map<uint64_t, std::unique_ptr<LeaseRecord>>;  // By number.

struct StoredLeases {
  std::vector<LeaseRecord> leases;  // Without their cards, oldest first, and then those that wait.
  std::map<std::string, std::string> drains;  // Their causes, by UUID.
  std::vector<Booking> bookings;
  RecentUse::Entries recent_use;
};

// `server` is the server's own process: what it knew of processes means nothing in another boot or
// PID namespace.
absl::StatusOr<StoredLeases> LoadLeases(Database& database, const ProcessIdentity& server);
Statement SaveLease(const LeaseRecord& record, const ProcessIdentity& server);
Statement ForgetLease(const std::string& id);
Statement SavePlace(const LeaseRecord& request);
Statement ForgetPlace(const std::string& id);
// An empty cause forgets it.
Statement SaveDrain(const std::string& uuid, const std::string& cause);

}  // namespace gpuyard::server
