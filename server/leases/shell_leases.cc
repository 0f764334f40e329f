#include "server/leases/shell_leases.h"

#include <algorithm>

namespace gpuyard::server {
namespace {

// Time for a script to start its next command, which shows whether it still exports the lease.
constexpr std::chrono::seconds kNextCommandWithin{2};

bool CouldUse(const LeaseRecord& request, const LeaseRecord& held) {
  return std::ranges::find_first_of(held.cards, request.demand.cards) != held.cards.end();
}

}  // namespace

std::vector<LeaseRecord*> ShellLeases::Earlier(const LeaseRecord& next) const {
  std::vector<LeaseRecord*> earlier;
  if (!next.replacement.allowed) return earlier;
  for (const auto& [number, record] : records_) {
    if (number < next.number && record->replacement.allowed &&
        record->lease.holder == next.lease.holder && record->lease.owner == next.lease.owner) {
      earlier.push_back(record.get());
    }
  }
  return earlier;
}

void ShellLeases::NoteRequest(const LeaseRecord& next,
                              std::span<const std::string> exported_uuids) const {
  for (LeaseRecord* record : Earlier(next)) {
    if (!record->granted()) continue;
    LeaseRecord::Replacement& state = record->replacement;
    const bool exported =
        std::ranges::find_first_of(record->uuids, exported_uuids) != record->uuids.end();
    // The shell has overwritten the variable, as a loop does.
    if (state.exported && !exported) state.used = true;
    state.exported = exported;
    state.idle_since.reset();
    if (!record->lease.superseded_time) record->lease.superseded_time = next.lease.create_time;
    record->watcher.AskForLook();
  }
}

bool ShellLeases::AwaitsWatchers(const LeaseRecord& next) const {
  return std::ranges::any_of(Earlier(next),
                             [](const LeaseRecord* record) { return record->watcher.pending(); });
}

std::vector<LeaseRecord*> ShellLeases::Idle(const LeaseRecord& next) const {
  std::vector<LeaseRecord*> idle = Earlier(next);
  std::erase_if(idle, [&](const LeaseRecord* record) { return !CanEnd(*record); });
  return idle;
}

std::vector<LeaseRecord*> ShellLeases::Finished(const LeaseRecord& next) const {
  std::vector<LeaseRecord*> finished = Idle(next);
  std::erase_if(finished, [](const LeaseRecord* record) { return !record->replacement.used; });
  return finished;
}

LeaseRecord* ShellLeases::Spare(const LeaseRecord& next) const {
  LeaseRecord* spare = nullptr;
  for (LeaseRecord* record : Idle(next)) {
    if (!next.over_quota && !CouldUse(next, *record)) continue;
    if (record->replacement.exported) return record;
    if (spare == nullptr) spare = record;
  }
  return spare;
}

std::vector<LeaseRecord*> ShellLeases::Abandoned(std::span<LeaseRecord* const> queue,
                                                 Clock::time_point now) const {
  std::vector<LeaseRecord*> abandoned;
  for (const auto& [number, record] : records_) {
    LeaseRecord::Replacement& state = record->replacement;
    if (!state.exported || record->watcher.pending()) continue;
    if (!CanEnd(*record)) {
      // A command that started after the request was given the lease too.
      if (std::exchange(state.idle_since, std::nullopt).has_value()) state.exported = false;
      continue;
    }
    if (!state.idle_since.has_value()) state.idle_since = now;
    const auto waits_for_it = [&](const LeaseRecord* request) {
      return request->phase == LeaseRecord::Phase::kQueued && request->in_contention &&
             CouldUse(*request, *record);
    };
    if (now - *state.idle_since >= kNextCommandWithin && std::ranges::any_of(queue, waits_for_it)) {
      abandoned.push_back(record.get());
    }
  }
  return abandoned;
}

bool ShellLeases::CanEnd(const LeaseRecord& record) const {
  return record.confirmed && record.ending == LeaseRecord::Ending::kNone && is_idle_(record);
}

}  // namespace gpuyard::server
