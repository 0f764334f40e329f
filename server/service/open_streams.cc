#include "server/service/open_streams.h"

#include <algorithm>
#include <vector>

#include "common/text.h"

namespace gpuyard::server {
namespace {

// Less than this within the timeout is a stall, or a trickle could hold memory for ever.
constexpr size_t kLeastProgressBytes = 64 << 10;

}  // namespace

OpenStreams::Ticket::~Ticket() {
  if (streams_ == nullptr) return;
  const std::lock_guard lock(streams_->mutex_);
  streams_->tickets_.erase(place_);
}

bool OpenStreams::Ticket::Moved(size_t bytes) {
  State state = State::kWaiting;
  if (!state_.compare_exchange_strong(state, State::kResting)) return state != State::kStalled;
  moved_bytes_ += bytes;
  if (moved_bytes_ >= kLeastProgressBytes) {
    moved_bytes_ = 0;
    waited_seconds_ = 0;
  }
  return true;
}

absl::Status OpenStreams::Open(Ticket& ticket, OnStall on_stall) {
  const std::lock_guard lock(mutex_);
  if (std::ssize(tickets_) >= options_.max_streams) {
    return TryLater("OVERLOADED", "max_streams",
                    absl::StrCat("the server has ", tickets_.size(),
                                 " open streams, which is the limit (--max-streams)"));
  }
  ticket.streams_ = this;
  ticket.on_stall_ = std::move(on_stall);
  ticket.place_ = tickets_.insert(tickets_.end(), &ticket);
  return absl::OkStatus();
}

void OpenStreams::EndStalled() {
  const double most_seconds = ToSeconds(options_.stall_timeout);
  std::vector<OnStall> stalled;
  {
    const std::lock_guard lock(mutex_);
    for (Ticket* ticket : tickets_) {
      Ticket::State waiting = Ticket::State::kWaiting;
      if (ticket->state_ == waiting &&
          static_cast<double>(ticket->waited_seconds_++) >= most_seconds &&
          ticket->state_.compare_exchange_strong(waiting, Ticket::State::kStalled)) {
        stalled.push_back(ticket->on_stall_);
      }
    }
  }
  for (const OnStall& on_stall : stalled) on_stall(StallError());
}

absl::Status OpenStreams::StallError() const {
  return MakeError(
      absl::StatusCode::kDeadlineExceeded, "TRANSFER_STALLED",
      absl::StrCat("the transfer moved less than ", BytesText(kLeastProgressBytes), " in ",
                   SecondsText(ToSeconds(options_.stall_timeout)), " (--stall-timeout)"),
      {{"limit", "stall_timeout"}});
}

bool OpenStreams::has_transfers() {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(
      tickets_, [](const Ticket* it) { return it->state_ == Ticket::State::kWaiting; });
}

}  // namespace gpuyard::server
