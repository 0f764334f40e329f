// Lends GPUs to outside programs. A lease is queued, is assigned cards, waits for graph jobs to
// clear them, is stored, and only then is granted. It ends once its processes have left the cards.
//
// It acts in rounds, each of which takes the GPUs' readings and a table of processes, ends the
// leases that are over, and serves the queue. lease_manager.cc has the calls, granting.cc the way
// from the queue to a grant, and watching.cc the rounds and the way to an end.
#pragma once

#include <deque>
#include <unordered_map>

#include "server/leases/card_gate.h"
#include "server/leases/choice.h"
#include "server/leases/lease_options.h"
#include "server/leases/lease_record.h"
#include "server/leases/readings.h"
#include "server/leases/shell_leases.h"
#include "server/store/store.h"

namespace gpuyard::server {

struct LeaseCaller {
  std::string user;
  bool is_admin = false;
  int32_t pid = 0;  // 0 if it is unknown.
};

// leases.proto explains these.
struct LeaseRequest {
  std::string request_id;
  GpuWish wish;
  std::optional<Clock::duration> wait;
  std::optional<ProcessIdentity> holder;
  std::optional<Clock::duration> duration;
  std::string purpose;
  bool replace_finished = false;
  std::string command_line;
  std::vector<std::string> exported_uuids;
};

struct LeaseRenewal {
  std::string id;
  std::string key;
  std::optional<Clock::duration> duration;
  std::optional<ProcessIdentity> command;
  std::optional<ProcessReport> report;
};

struct LeaseSetup {
  LeaseOptions options;
  std::vector<Card> cards;
  StoredLeases stored;
  std::string no_gpu_cause;
  std::string why_not_stored;  // If this is set, leases and drains are refused.
  std::string id_prefix;
};

// Use it only from the executor's actions. Answers are posted, and come after what they tell of is
// on the disk.
class LeaseManager final : public LeaseView {
 public:
  static constexpr std::chrono::seconds kConfirmWithin{15};
  static constexpr std::chrono::seconds kHeartbeat{2};
  static constexpr std::chrono::seconds kLongestSilence{10};
  // A lease whose cards take this long to clear chooses again.
  static constexpr std::chrono::seconds kClearingPatience{30};
  static constexpr size_t kMaxLeasesPerUser = 1000;

  using Answer = std::function<void(absl::StatusOr<Lease>)>;

  // Its first action withholds the cards that are leased or drained.
  LeaseManager(Executor& executor, GpuSharing& sharing, Readings& readings, Processes& processes,
               Store& store, LeaseSetup setup);

  // Returns a ticket for StopListening, which leaves the queue unless a repeat is listening too.
  uint64_t Acquire(const LeaseCaller& caller, LeaseRequest request, LeaseListener listener);
  void StopListening(uint64_t ticket);
  void Renew(const LeaseCaller& caller, const LeaseRenewal& renewal, Answer answer);
  void Release(const LeaseCaller& caller, const std::string& id, const std::string& key,
               Answer answer);
  // No reason undrains it. `answer` gets the GPU's number.
  void SetDrain(const LeaseCaller& caller, std::string_view hint, std::optional<std::string> reason,
                std::function<void(absl::StatusOr<int32_t>)> answer);
  // Refuses those who wait. Those who hold carry on, for the next server.
  void Shutdown();

  // Whether it could grant a lease, now or after a wait.
  bool CanGrant() const;
  const Card& CardOf(int32_t gpu) const { return cards_[card_of_gpu_[gpu]]; }

  std::vector<const Lease*> List() const override;
  std::vector<const Lease*> LeasesOn(int32_t gpu) const override;
  int32_t WaitingFor(int32_t gpu) const override;
  const Lease* LeaseOf(int32_t gpu, int32_t pid) const override;
  std::string DrainCause(int32_t gpu) const override;
  void Subscribe(std::function<void(const Lease&)> on_change) override;

 private:
  using Phase = LeaseRecord::Phase;
  using Ending = LeaseRecord::Ending;

  struct Slot {
    CardGate gate;
    std::vector<LeaseRecord*> leases;  // All that have been assigned it.
    std::string drain_cause;
    std::optional<Clock::time_point> failed_to_clear;
  };

  // A program that computes on a card.
  struct Tenant {
    const GpuProcess* process;
    const LeaseRecord* lease;  // Null if it has none.
  };

  struct Round {
    uint64_t number = 0;
    bool fresh = false;  // It has readings of its own, not just the latest.
    Clock::time_point began;
    std::vector<Action> afterwards;
  };

  // lease_manager.cc
  LeaseRecord& Insert(LeaseRecord record);
  LeaseRecord* Find(const std::string& id) const;
  const Lease* FindEnded(const std::string& id) const;
  absl::StatusOr<LeaseRecord*> FindFor(const LeaseCaller& caller, const std::string& id,
                                       const std::string& key) const;
  absl::StatusOr<LeaseRecord*> Admit(const LeaseCaller& caller, LeaseRequest request);
  absl::Status CheckAvailable() const;
  absl::Status CheckQuota(const LeaseRecord& request, std::span<LeaseRecord* const> ignored) const;
  absl::Status CheckLength(Clock::duration length) const;
  Processes::Sight Look(const ProcessIdentity& process) const;
  absl::Status ApplyRenewal(LeaseRecord& record, const LeaseRenewal& renewal);
  void HearWatcher(LeaseRecord& record, const ProcessReport& report, int32_t pid, Answer answer);
  void Save(LeaseRecord& record, Store::OnWritten on_written = nullptr);
  void Forget(const std::string& id);
  void Reply(Answer answer, absl::StatusOr<Lease> lease);

  // granting.cc
  std::vector<LeaseRecord*> Queue() const;
  uint64_t NextTurn(const std::string& user) const;
  void Serve();
  void ReconsiderClearing();
  void NoteSlowCards(const LeaseRecord& record);
  void RefuseOverdue();
  std::string WhatHoldsUp(const LeaseRecord& request) const;
  bool MakeWayFor(LeaseRecord& request);
  bool MaySoonBeServed(const LeaseRecord& request) const;
  Verdict Probe(const LeaseRecord& request, std::span<LeaseRecord* const> ended = {}) const;
  CardState StateOf(int card, std::span<LeaseRecord* const> ended = {}) const;
  std::string WhyOutOfService(int card) const;
  std::string WorkerFaultOf(int card) const;
  std::string WhyUnfit(int card) const;
  std::string WhoHas(int card) const;
  int64_t UsedBy(const LeaseRecord& record, int card) const;
  void TakeBackOwnCards(LeaseRecord& record);
  void Assign(LeaseRecord& record, std::vector<int> cards);
  void Unassign(LeaseRecord& record);
  void SyncGates();
  void StoreIfReady(LeaseRecord& record);
  void Grant(LeaseRecord& record);
  void UpdateExpiry(LeaseRecord& record);
  void Tell(LeaseRecord& record);
  void Refuse(LeaseRecord& record, const absl::Status& status);
  void Remove(LeaseRecord& record);

  // watching.cc
  void KeepTicking();
  void RequestRound(Action afterwards = nullptr);
  void BeginRound(bool fresh);
  void ScanProcesses();
  void EndRound(bool scanned);
  void FollowProcesses();
  void FollowFamily(LeaseRecord& record);
  std::string OwnJobInTheWay(const LeaseRecord& next) const;
  void Watch(LeaseRecord& record, Clock::duration elapsed);
  void WatchUse(LeaseRecord& record);
  bool IsIdle(const LeaseRecord& record, int card) const;
  void BeginEnding(LeaseRecord& record, Ending ending, std::string cause);
  std::string WhatRemains(const LeaseRecord& record) const;
  bool HasNoJob(const LeaseRecord& record) const;
  const GpuReading& ReadingOf(int card) const { return readings_.Of(cards_[card].devices[0]); }
  bool TenantsKnown(int card) const;
  std::vector<Tenant> TenantsOf(int card) const;
  const LeaseRecord* LandlordOf(int card, const GpuProcess& process) const;

  Executor& executor_;
  const GpuSharing& sharing_;
  Readings& readings_;
  Processes& processes_;
  Store& store_;
  const ProcessIdentity self_;
  const LeaseOptions options_;
  const std::vector<Card> cards_;
  const std::string no_gpu_cause_;
  const std::string why_not_stored_;
  const std::string id_prefix_;
  std::vector<int> card_of_gpu_;
  std::deque<Slot> slots_;  // By card.

  LeaseRecords records_;
  const ShellLeases shells_{records_, [this](const LeaseRecord& it) { return HasNoJob(it); }};
  std::unordered_map<std::string, LeaseRecord*> by_id_;
  std::deque<Lease> ended_;            // The latest, so that their holders can learn why.
  std::set<std::string> unforgotten_;  // Ended, but the database refused to delete them.
  std::vector<std::function<void(const Lease&)>> subscribers_;
  uint64_t last_number_ = 0;  // Of records and tickets.
  bool stopping_ = false;

  // Start-time fair queueing: each GPU that a user asks for puts their next request a turn later.
  uint64_t current_turn_ = 0;
  std::map<std::string, uint64_t> next_turn_of_user_;

  std::optional<Round> round_;
  uint64_t next_round_ = 1;
  std::optional<std::vector<Action>> requested_round_;  // With what is to follow it.
  Clock::time_point last_round_;
  std::optional<Clock::time_point> last_refresh_;
  bool ticking_ = false;
  bool scanning_ = false;
  ProcessTable table_;
};

}  // namespace gpuyard::server
