#include "server/leases/lease_table.h"

#include <algorithm>

#include "server/base/log.h"

namespace gpuyard::server {

constexpr size_t kEndedLeasesKept = 1000;
constexpr std::chrono::minutes kUseSaveGap{1};

std::vector<LeaseRecord*> LeaseTable::Waiting() const {
  std::vector<LeaseRecord*> queue;
  for (const auto& [number, record] : records_) {
    if (!record->granted()) queue.push_back(record.get());
  }
  std::ranges::stable_sort(queue, {}, [](const LeaseRecord* record) {
    // A shell may still use the GPUs of a lease that it gave up, so nobody else may get them.
    return std::tuple(record->queued(), record->replacement.replaced.empty(), record->turn);
  });
  return queue;
}

LeaseRecord* LeaseTable::Find(const std::string& id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

const Lease* LeaseTable::FindEnded(const std::string& id) const {
  const auto found = std::ranges::find(ended_, id, &Lease::id);
  return found == ended_.end() ? nullptr : &*found;
}

LeaseRecord& LeaseTable::Insert(LeaseRecord record) {
  record.number = ++last_number_;
  auto& inserted = records_[last_number_] = std::make_unique<LeaseRecord>(std::move(record));
  by_id_[inserted->lease.id] = inserted.get();
  return *inserted;
}

void LeaseTable::Assign(LeaseRecord& record, int card) {
  record.cards.push_back(card);
  by_card_[card].push_back(&record);
}

void LeaseTable::Unassign(LeaseRecord& record) {
  for (const int card : record.cards) std::erase(by_card_[card], &record);
  record.cards.clear();
  record.phase = Phase::kQueued;
}

void LeaseTable::Save(LeaseRecord& record, Store::OnWritten on_written) {
  record.family_changed = false;
  record.last_saved = env_.executor.Now();
  // Or a restart would find two leases on one card.
  for (const std::string& id : std::exchange(unforgotten_, {})) Forget(id);
  std::vector<Statement> statements = {SaveLease(record, env_.self)};
  if (record.place != Place::kUnstored && !record.granted())
    statements.push_back(ForgetPlace(record.lease.id));
  recent_use_.AppendChanges(statements);
  env_.store.Write(std::move(statements),
                   [this, id = record.lease.id, version = record.version,
                    on_written = std::move(on_written)](const absl::Status& status) mutable {
                     if (!status.ok()) LogWarning(status.message(), {{"lease", id}});
                     if (LeaseRecord* saved = Find(id); saved != nullptr && status.ok()) {
                       saved->stored_version = version;
                     }
                     if (on_written != nullptr) on_written(status);
                   });
}

void LeaseTable::SavePlaces(std::span<LeaseRecord* const> requests, Action on_written) {
  std::vector<Statement> statements;
  std::vector<std::string> ids;
  for (LeaseRecord* record : requests) {
    if (record->place != Place::kUnstored || record->request_id.empty() ||
        record->wait == Clock::duration()) {
      continue;
    }
    record->place = Place::kStoring;
    statements.push_back(SavePlace(*record));
    ids.push_back(record->lease.id);
  }
  if (ids.empty()) return;
  // If the write fails, the requests still wait, and only a restart would lose their places.
  env_.store.Write(std::move(statements),
                   [this, ids = std::move(ids),
                    on_written = std::move(on_written)](const absl::Status& status) mutable {
                     if (!status.ok()) LogWarning(status.message());
                     for (const std::string& id : ids) {
                       if (LeaseRecord* record = Find(id)) record->place = Place::kStored;
                     }
                     on_written();
                   });
}

void LeaseTable::AddUse(const std::string& user, double gpu_seconds) {
  recent_use_.Add(user, gpu_seconds, env_.processes.WallNow());
  if (env_.executor.Now() - use_saved_at_ >= kUseSaveGap) SaveRecentUse();
}

void LeaseTable::SaveRecentUse() {
  use_saved_at_ = env_.executor.Now();
  recent_use_.Prune(env_.processes.WallNow());
  std::vector<Statement> statements;
  recent_use_.AppendChanges(statements);
  if (!statements.empty()) env_.store.Write(std::move(statements));
}

void LeaseTable::Forget(const std::string& id) {
  std::vector<Statement> statements = {ForgetLease(id), ForgetPlace(id)};
  recent_use_.AppendChanges(statements);
  env_.store.Write(std::move(statements), [this, id](const absl::Status& status) {
    if (status.ok()) return;
    LogWarning(status.message(), {{"lease", id}});
    unforgotten_.insert(id);
  });
}

void LeaseTable::Refuse(LeaseRecord& record, const absl::Status& status) {
  for (const auto& [ticket, listener] : record.listeners) {
    env_.executor.Post([listener, status] { listener(status, ""); });
  }
  record.lease.cause = status.message();
  record.lease.grant_time.reset();
  Remove(record);
}

void LeaseTable::Remove(LeaseRecord& record) {
  if (record.phase >= Phase::kStoring || record.place != Place::kUnstored) Forget(record.lease.id);
  if (record.granted()) {
    LogInfo(
        "lease ended",
        {{"lease", record.lease.id}, {"user", record.lease.owner}, {"cause", record.lease.cause}});
  }
  Unassign(record);
  record.watcher.GiveUp();
  const Lease& lease = RememberEnded(std::move(record.lease));
  by_id_.erase(lease.id);
  records_.erase(records_.find(record.number));
  Publish(lease);
}

const Lease& LeaseTable::RememberEnded(Lease lease) {
  lease.state = Lease::State::kEnded;
  lease.queue_position = 0;
  lease.expected_start_time.reset();
  lease.notices.clear();
  if (ended_.size() == kEndedLeasesKept) ended_.pop_front();
  return ended_.emplace_back(std::move(lease));
}

void LeaseTable::Publish(const Lease& lease) const {
  for (const auto& on_change : subscribers_) on_change(lease);
}

}  // namespace gpuyard::server
