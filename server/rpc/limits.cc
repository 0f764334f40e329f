#include "server/rpc/limits.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

// The length of the queue bounds what smaller requests take.
constexpr int64_t kLeastCountedBytes = 32 << 10;
// Less than this within the timeout is a stall, or a trickle could hold memory for ever.
constexpr size_t kLeastProgressBytes = 64 << 10;

absl::Status TryLater(const char* reason, const char* limit, std::string_view cause) {
  return MakeError(absl::StatusCode::kResourceExhausted, reason,
                   absl::StrCat(cause, "; try again in a second"),
                   {{"limit", limit}, {"retry_after_seconds", "1"}});
}

}  // namespace

absl::Status JobGate::CheckQuota(const Caller& caller) const {
  if (closed_) return ShuttingDown();
  if (caller.is_admin()) return absl::OkStatus();
  const int64_t jobs = scheduler_.AttachedJobsOf(caller.user) + book_.UnfinishedOf(caller.user);
  if (jobs < options_.quota_jobs) return absl::OkStatus();
  return TryLater("QUOTA_EXCEEDED", "quota_jobs",
                  absl::StrCat(caller.user, " has ", jobs,
                               " jobs waiting or running, which is the quota (--quota-jobs)"));
}

absl::Status JobGate::Admit(JobRequest& request, int64_t bytes) {
  RETURN_IF_ERROR(CheckQuota(request.caller));
  if (scheduler_.job_count() >= options_.max_jobs) {
    return TryLater("OVERLOADED", "max_jobs",
                    absl::StrCat("the server has ", scheduler_.job_count(),
                                 " jobs, which is the limit (--max-jobs)"));
  }
  if (!request.caller.is_admin()) request.resident_quota = options_.quota_resident;
  if (bytes < kLeastCountedBytes) return absl::OkStatus();
  if (request_bytes_ > 0 && request_bytes_ + bytes > options_.request_memory) {
    return TryLater("OVERLOADED", "request_memory",
                    absl::StrCat("the requests of queued jobs would take more than ",
                                 BytesText(options_.request_memory), " (--request-memory)"));
  }
  request_bytes_ += bytes;
  request.claim =
      std::shared_ptr<void>(this, [bytes](JobGate* gate) { gate->request_bytes_ -= bytes; });
  return absl::OkStatus();
}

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
  for (const OnStall& on_stall : stalled) {
    on_stall(MakeError(absl::StatusCode::kDeadlineExceeded, "TRANSFER_STALLED",
                       absl::StrCat("the transfer moved less than ", BytesText(kLeastProgressBytes),
                                    " in ", SecondsText(most_seconds), " (--stall-timeout)"),
                       {{"limit", "stall_timeout"}}));
  }
}

bool OpenStreams::has_transfers() {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(
      tickets_, [](const Ticket* it) { return it->state_ == Ticket::State::kWaiting; });
}

}  // namespace gpuyard::server
