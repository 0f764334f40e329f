// The leases and requests that there are, the cards that each is assigned, and their stored rows.
#pragma once

#include <deque>
#include <unordered_map>

#include "server/jobs/gpu_sharing.h"
#include "server/leases/lease_record.h"
#include "server/leases/lease_request.h"
#include "server/leases/readings.h"
#include "server/leases/user_limits.h"
#include "server/store/store.h"

namespace gpuyard::server {

// The machine and the settings, which every part of the lease manager uses.
struct LeaseEnv {
  Executor& executor;
  GpuSharing& sharing;
  Readings& readings;
  Processes& processes;
  Store& store;
  LeaseOptions options;
  std::vector<Card> cards;
  std::string no_gpu_cause;
  Limits limits;
  ProcessIdentity self = processes.Self();
};

class LeaseTable {
 public:
  LeaseTable(const LeaseEnv& env, RecentUse::Entries recent_use)
      : env_(env),
        by_card_(env.cards.size()),
        recent_use_(env.options.use_half_life, std::move(recent_use)) {}

  const LeaseRecords& records() const { return records_; }
  // Those that are not granted yet, in the queue's order.
  std::vector<LeaseRecord*> Waiting() const;
  const std::vector<LeaseRecord*>& On(int card) const { return by_card_[card]; }
  LeaseRecord* Find(const std::string& id) const;
  const Lease* FindEnded(const std::string& id) const;

  LeaseRecord& Insert(LeaseRecord record);
  void Assign(LeaseRecord& record, int card);
  void Unassign(LeaseRecord& record);
  void Save(LeaseRecord& record, Store::OnWritten on_written = nullptr);
  // Stores the places of the requests that a restart should keep, and that have none stored yet.
  void SavePlaces(std::span<LeaseRecord* const> requests, Action on_written);
  // These two destroy the record.
  void Refuse(LeaseRecord& record, const absl::Status& status);
  void Remove(LeaseRecord& record);

  // So that its holder can learn why it has ended, and a release can be repeated.
  const Lease& RememberEnded(Lease lease);

  const RecentUse& recent_use() const { return recent_use_; }
  // It is stored with the next lease, or within a minute.
  void AddUse(const std::string& user, double gpu_seconds);
  void SaveRecentUse();

  void Subscribe(std::function<void(const Lease&)> it) { subscribers_.push_back(std::move(it)); }
  void Publish(const Lease& lease) const;

 private:
  void Forget(const std::string& id);

  const LeaseEnv& env_;
  LeaseRecords records_;
  uint64_t last_number_ = 0;
  std::unordered_map<std::string, LeaseRecord*> by_id_;
  std::vector<std::vector<LeaseRecord*>> by_card_;
  RecentUse recent_use_;
  Clock::time_point use_saved_at_ = env_.executor.Now();
  std::deque<Lease> ended_;            // The latest, so that their holders can learn why.
  std::set<std::string> unforgotten_;  // Ended, but the database refused to delete them.
  std::vector<std::function<void(const Lease&)>> subscribers_;
};

}  // namespace gpuyard::server
