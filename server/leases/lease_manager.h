// Lends GPUs to outside programs. A lease is queued, is assigned cards, waits for graph jobs to
// clear them, is stored, and only then is granted. It ends once its processes have left the cards.
//
// LeaseManager checks and answers the calls, and its parts do the rest. In each round of the
// Poller, the LeaseMonitor ends the leases that are over, and then the LeaseQueue serves those that
// wait.
#pragma once

#include "server/leases/lease_intake.h"
#include "server/leases/lease_monitor.h"
#include "server/leases/lease_queue.h"
#include "server/leases/limits_report.h"

namespace gpuyard::server {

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
  Limits limits;
};

// Use it only from the executor's actions. Answers are posted, and come after what they tell of is
// on the disk.
class LeaseManager final : public LeaseView {
 public:
  static constexpr std::chrono::seconds kHeartbeat{2};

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
  // It also cancels a booking.
  void Release(const LeaseCaller& caller, const std::string& id, const std::string& key,
               Answer answer);
  void Book(const LeaseCaller& caller, const BookingRequest& request, Answer answer);
  // After an error the earlier limits stay in force.
  void SetLimits(absl::StatusOr<Limits> limits);
  // No reason undrains it. `answer` gets the GPU's number.
  void SetDrain(const LeaseCaller& caller, std::string_view hint, std::optional<std::string> reason,
                std::function<void(absl::StatusOr<int32_t>)> answer);
  // Refuses those who wait. The next server keeps their places, and those who hold carry on.
  void Shutdown();

  // Whether it could grant a lease, now or after a wait.
  bool CanGrant() const { return CheckAvailable().ok() && cards_.AnyInService(); }
  const Card& CardOf(int32_t gpu) const { return env_.cards[card_of_gpu_[gpu]]; }
  LimitsReport DescribeLimits(const LeaseCaller& caller) const {
    return ReportLimits(env_, leases_, caller);
  }

  std::vector<const Lease*> List() const override;
  std::vector<const Lease*> ListBookings() const override;
  std::string BookedCause(int32_t gpu) const override;
  std::string WhyIdle(int32_t gpu) const override { return queue_.WhyIdle(card_of_gpu_[gpu]); }
  std::string LimitsError() const override { return limits_error_; }
  std::vector<const Lease*> LeasesOn(int32_t gpu) const override;
  int32_t WaitingFor(int32_t gpu) const override;
  const Lease* LeaseOf(int32_t gpu, int32_t pid) const override;
  std::string DrainCause(int32_t gpu) const override;
  void Subscribe(std::function<void(const Lease&)> on_change) override;

 private:
  absl::StatusOr<LeaseRecord*> FindFor(const LeaseCaller& caller, const std::string& id,
                                       const std::string& key) const;
  absl::Status CheckAvailable() const;
  std::string NewId() const;
  absl::Status ApplyRenewal(LeaseRecord& record, const LeaseRenewal& renewal);
  void HearWatcher(LeaseRecord& record, const ProcessReport& report, int32_t pid, Answer answer);
  void Reply(Answer answer, absl::StatusOr<Lease> lease);
  void OnRound(const PollRound& round);
  bool HasNoJob(const LeaseRecord& record) const;

  LeaseEnv env_;
  const std::string why_not_stored_;
  const std::string id_prefix_;
  std::vector<int> card_of_gpu_;
  uint64_t last_ticket_ = 0;
  bool stopping_ = false;
  std::string limits_error_;

  LeaseTable leases_;
  BookingTable booked_;
  Poller poller_{env_, leases_, [this] { queue_.RefuseOverdue(); },
                 [this](const PollRound& round) { OnRound(round); }};
  CardTable cards_{env_, leases_, poller_, [this] { queue_.Serve(); }};
  const ShellLeases shells_{leases_.records(), [this](auto& it) { return HasNoJob(it); }};
  LeaseMonitor monitor_{env_, leases_, poller_, cards_, shells_, booked_};
  LeaseQueue queue_{env_, leases_, poller_, cards_, shells_, booked_};
  Bookings bookings_{env_, leases_, cards_, booked_, [this] { queue_.Serve(); }};
  LeaseIntake intake_{env_, leases_, poller_, shells_, bookings_};
};

}  // namespace gpuyard::server
