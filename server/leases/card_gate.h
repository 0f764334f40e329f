#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/jobs/gpu_sharing.h"
#include "server/leases/lease.h"

namespace gpuyard::server {

// Keeps graph jobs off one card, or out of a part of its memory. Each setter does nothing if its
// value is the same as before.
class CardGate {
 public:
  // Between two leases, jobs get the card for as long as they were kept off it, up to this.
  static constexpr std::chrono::seconds kLongestJobsTurn{10};

  // `on_ready` runs whenever the card becomes empty, or its claim has room.
  CardGate(Executor& executor, GpuSharing& sharing, std::vector<int32_t> devices,
           std::function<void()> on_ready);

  // `cause` completes "it is". An empty one opens the gate. Jobs that have begun are moved off
  // only for a lease, and otherwise run to their end.
  void SetCause(std::string cause, bool for_lease);
  void SetClaim(int64_t bytes);

  bool IsClearFor(const GpuWish& wish) const { return wish.exclusive() ? empty_ : has_room_; }
  bool has_jobs() const;

 private:
  void AwaitJobsTurn();
  void Withhold();
  void Restore();
  // For each device to call. Once all have, `flag` is set, unless `epoch` has moved on.
  std::function<void()> WhenAll(const uint64_t& epoch, bool& flag);

  Executor& executor_;
  GpuSharing& sharing_;
  const std::vector<int32_t> devices_;
  const std::function<void()> on_ready_;

  std::string cause_;
  bool for_lease_ = false;
  std::optional<Clock::time_point> withheld_since_;
  Clock::time_point turn_ends_;
  bool awaiting_turn_ = false;
  uint64_t cause_epoch_ = 0;
  bool empty_ = false;

  int64_t claim_ = 0;
  uint64_t claim_epoch_ = 0;
  bool has_room_ = true;
};

}  // namespace gpuyard::server
