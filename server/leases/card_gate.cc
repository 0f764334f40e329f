#include "server/leases/card_gate.h"

#include <algorithm>
#include <memory>

namespace gpuyard::server {

CardGate::CardGate(Executor& executor, GpuSharing& sharing, std::vector<int32_t> devices,
                   std::function<void()> on_ready)
    : executor_(executor),
      sharing_(sharing),
      devices_(std::move(devices)),
      on_ready_(std::move(on_ready)) {}

void CardGate::SetCause(std::string cause, bool for_lease) {
  if (cause == cause_ && for_lease == for_lease_) return;
  cause_ = std::move(cause);
  for_lease_ = for_lease;
  if (cause_.empty()) return Restore();
  if (!for_lease || withheld_since_.has_value() || executor_.Now() >= turn_ends_) return Withhold();
  // Posted, so that the scheduler has admitted the jobs that were waiting for the card.
  if (!std::exchange(awaiting_turn_, true)) executor_.Post([this] { AwaitJobsTurn(); });
}

void CardGate::SetClaim(int64_t bytes) {
  if (bytes == claim_) return;
  claim_ = bytes;
  has_room_ = false;
  ++claim_epoch_;
  const std::function<void()> on_room = WhenAll(claim_epoch_, has_room_);
  for (const int32_t device : devices_) {
    sharing_.Claim(device, bytes / std::ssize(devices_), on_room);
  }
}

bool CardGate::has_jobs() const {
  return std::ranges::any_of(devices_, [&](int32_t device) { return sharing_.JobsOn(device) > 0; });
}

void CardGate::AwaitJobsTurn() {
  const bool wanted = !cause_.empty() && !withheld_since_.has_value();
  awaiting_turn_ = wanted && executor_.Now() < turn_ends_ && has_jobs();
  if (awaiting_turn_) {
    executor_.PostAfter(std::chrono::milliseconds(10), [this] { AwaitJobsTurn(); });
  } else if (wanted) {
    Withhold();
  }
}

void CardGate::Withhold() {
  if (!withheld_since_.has_value()) withheld_since_ = executor_.Now();
  ++cause_epoch_;
  const std::function<void()> on_empty = WhenAll(cause_epoch_, empty_);
  for (const int32_t device : devices_) {
    sharing_.Withhold(device, cause_, for_lease_ ? Action(on_empty) : Action());
  }
}

void CardGate::Restore() {
  if (!withheld_since_.has_value()) return;
  const Clock::time_point now = executor_.Now();
  turn_ends_ = now + std::min<Clock::duration>(kLongestJobsTurn, now - *withheld_since_);
  withheld_since_.reset();
  ++cause_epoch_;
  empty_ = false;
  for (const int32_t device : devices_) sharing_.Restore(device);
}

std::function<void()> CardGate::WhenAll(const uint64_t& epoch, bool& flag) {
  return [this, &epoch, &flag, began = epoch, left = std::make_shared<size_t>(devices_.size())] {
    if (epoch != began || --*left > 0) return;
    flag = true;
    on_ready_();
  };
}

}  // namespace gpuyard::server
