#include "server/leases/lease_table.h"

#include <algorithm>

#include "server/base/log.h"

namespace gpuyard::server {

constexpr size_t kEndedLeasesKept = 1000;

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
  env_.store.Write({SaveLease(record, env_.self)},
                   [this, id = record.lease.id, version = record.version,
                    on_written = std::move(on_written)](const absl::Status& status) mutable {
                     if (!status.ok()) LogWarning(status.message(), {{"lease", id}});
                     if (LeaseRecord* saved = Find(id); saved != nullptr && status.ok()) {
                       saved->stored_version = version;
                     }
                     if (on_written != nullptr) on_written(status);
                   });
}

void LeaseTable::Forget(const std::string& id) {
  env_.store.Write({ForgetLease(id)}, [this, id](const absl::Status& status) {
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
  if (record.phase >= Phase::kStoring) Forget(record.lease.id);
  if (record.granted()) {
    LogInfo(
        "lease ended",
        {{"lease", record.lease.id}, {"user", record.lease.owner}, {"cause", record.lease.cause}});
  }
  Unassign(record);
  record.watcher.GiveUp();
  if (ended_.size() == kEndedLeasesKept) ended_.pop_front();
  Lease& lease = ended_.emplace_back(std::move(record.lease));
  lease.state = Lease::State::kEnded;
  lease.queue_position = 0;
  lease.notices.clear();
  by_id_.erase(lease.id);
  records_.erase(records_.find(record.number));
  Publish(lease);
}

void LeaseTable::Publish(const Lease& lease) const {
  for (const auto& on_change : subscribers_) on_change(lease);
}

}  // namespace gpuyard::server
