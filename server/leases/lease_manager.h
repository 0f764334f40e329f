// Lends GPUs to outside programs. A lease is queued, is assigned cards, waits for graph jobs to
// clear them, is stored, and only then is granted. It ends once its processes have left the cards.
//
// LeaseManager checks and answers the calls, and its parts do the rest. In each round of the
// Poller, the LeaseMonitor ends the leases that are over, and then the LeaseQueue serves those that
// wait.
#pragma once

#include "server/leases/lease_monitor.h"
#include "server/leases/lease_queue.h"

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
  std::optional<Clock::duration> time_limit;
  // For the server's own queue of commands. Among one user's requests that have a rank, the lower
  // goes first. They are not stored while they wait, since their maker repeats them after a
  // restart.
  std::optional<std::pair<int64_t, int64_t>> rank;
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
  static constexpr std::chrono::seconds kHeartbeat{2};
  static constexpr size_t kMaxLeasesPerUser = 1000;

  using Answer = std::function<void(absl::StatusOr<Lease>)>;

  // Its first action withholds the cards that are leased or drained.
  LeaseManager(Executor& executor, GpuSharing& sharing, Readings& readings, Processes& processes,
               Store& store, LeaseSetup setup);

  // Returns a ticket for StopListening, which leaves the queue unless a repeat is listening too.
  uint64_t Acquire(const LeaseCaller& caller, LeaseRequest request, LeaseListener listener);
  // Fails as Acquire would if no wait could help the request.
  absl::Status Check(const LeaseCaller& caller, const LeaseRequest& request) const;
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
  bool CanGrant() const { return CheckAvailable().ok() && cards_.AnyInService(); }
  const Card& CardOf(int32_t gpu) const { return env_.cards[card_of_gpu_[gpu]]; }

  std::vector<const Lease*> List() const override;
  std::vector<const Lease*> LeasesOn(int32_t gpu) const override;
  int32_t WaitingFor(int32_t gpu) const override;
  const Lease* LeaseOf(int32_t gpu, int32_t pid) const override;
  std::string DrainCause(int32_t gpu) const override;
  void Subscribe(std::function<void(const Lease&)> on_change) override;

 private:
  absl::StatusOr<LeaseRecord*> FindFor(const LeaseCaller& caller, const std::string& id,
                                       const std::string& key) const;
  absl::StatusOr<LeaseRecord*> Admit(const LeaseCaller& caller, LeaseRequest request);
  absl::Status CheckAvailable() const;
  Processes::Sight Look(const ProcessIdentity& process) const;
  absl::Status ApplyRenewal(LeaseRecord& record, const LeaseRenewal& renewal);
  void HearWatcher(LeaseRecord& record, const ProcessReport& report, int32_t pid, Answer answer);
  void Reply(Answer answer, absl::StatusOr<Lease> lease);
  void OnRound(const PollRound& round);
  bool HasNoJob(const LeaseRecord& record) const;

  const LeaseEnv env_;
  const std::string no_gpu_cause_;
  const std::string why_not_stored_;
  const std::string id_prefix_;
  std::vector<int> card_of_gpu_;
  uint64_t last_ticket_ = 0;
  bool stopping_ = false;

  LeaseTable leases_{env_};
  Poller poller_{env_, leases_, [this] { queue_.RefuseOverdue(); },
                 [this](const PollRound& round) { OnRound(round); }};
  CardTable cards_{env_, leases_, poller_, [this] { queue_.Serve(); }};
  const ShellLeases shells_{leases_.records(), [this](auto& it) { return HasNoJob(it); }};
  LeaseMonitor monitor_{env_, leases_, poller_, cards_, shells_};
  LeaseQueue queue_{env_, leases_, poller_, cards_, shells_};
};

}  // namespace gpuyard::server
