#include "client/cpp/lease_acquisition.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>

#include "client/cpp/access.h"
#include "client/cpp/held_lease.h"
#include "client/cpp/lease_messages.h"
#include "client/cpp/messages.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

// One who has waited for hours should not give up on a server that is slow to restart.
constexpr Seconds kQueuedOutage(60);
// How many grants may lapse before they are confirmed, as a restart can make one do.
constexpr int kMaxLapsedGrants = 3;

// One request for a lease, until it is granted and confirmed.
class Acquisition {
 public:
  Acquisition(Connection& connection, const Call& call, const LeaseOptions& options)
      : connection_(connection), options_(options), call_(call) {
    if (options.wait) wait_end_ = After(*options.wait);
  }

  absl::StatusOr<Lease> Run() {
    RETURN_IF_ERROR(FillRequest());
    if (options_.numbers) {
      // A refusal should not cost a turn in the queue.
      ASSIGN_OR_RETURN(const GpuNumbers numbers, FetchNumbers());
      if (options_.replace_finished) {
        for (const std::string& uuid : numbers.Exported()) request_.add_exported_uuids(uuid);
      }
    }
    for (int lapsed = 0;; ++lapsed) {
      request_.set_request_id(connection_.NewRequestId());
      RETURN_IF_ERROR(OutlastRestarts([&] {
        return connection_.Retry(call_, [&](const Attempt& attempt) { return Ask(attempt); });
      }));
      const auto lease =
          std::make_shared<HeldLease>(connection_.shared_from_this(), latest_, is_here_);
      absl::Status confirmed = OutlastRestarts([&] { return lease->Renew(call_); });
      if (confirmed.ok()) {
        if (options_.numbers) {
          // The server may have restarted with other GPUs during the wait.
          ASSIGN_OR_RETURN(GpuNumbers numbers, FetchNumbers());
          RETURN_IF_ERROR(lease->UseNumbers(std::move(numbers)));
        }
        std::optional<LeaseNotice> first;
        if (!is_here_ && !options_.same_machine.has_value()) first = {"elsewhere", Elsewhere()};
        lease->Keep(options_.on_notice, first);
        return Access::Wrap<Lease>(lease);
      }
      if (lease->status().ok() || lapsed == kMaxLapsedGrants) return confirmed;
    }
  }

 private:
  absl::Status FillRequest() {
    if (options_.duration && options_.holder_pid) {
      return InvalidArgument("INVALID_REQUEST", "give a lease a duration or a holder, not both");
    }
    RETURN_IF_ERROR(CheckLeaseOwner(options_.owner));
    RETURN_IF_ERROR(RequireUtf8(options_.purpose, "a lease's purpose"));
    RETURN_IF_ERROR(SetWish(options_.wish, request_.mutable_wish()));
    request_.set_purpose(options_.purpose);
    request_.set_replace_finished(options_.replace_finished);
    DescribeCaller(options_, &request_);
    if (options_.time_limit) SetDuration(*options_.time_limit, request_.mutable_time_limit());
    if (options_.duration) {
      SetDuration(*options_.duration, request_.mutable_duration());
      return absl::OkStatus();
    }
    return SetProcess(options_.holder_pid.value_or(getpid()), request_.mutable_holder());
  }

  absl::StatusOr<GpuNumbers> FetchNumbers() const {
    return GpuNumbers::Fetch(connection_, call_, /*for_here=*/options_.same_machine != false);
  }

  absl::StatusOr<bool> IsHere(const Attempt& attempt) const {
    if (connection_.channel().address().tls == nullptr) return attempt.session != nullptr;
    // The server may have restarted since the handshake, which gives it another socket.
    v1::GetServerResponse server;
    RETURN_IF_ERROR(connection_.channel().Send(attempt, v1::GetServerRequest(), &server));
    return ServesOnThisMachine(server.instance_id());
  }

  // The request id stays the same, so a server that granted it before it went gives the same lease.
  absl::Status Ask(Attempt attempt) {
    ASSIGN_OR_RETURN(is_here_, IsHere(attempt));
    if (!is_here_ && options_.same_machine.value_or(!options_.duration)) return NotLocal();
    attempt.lease_owner = options_.owner;
    if (wait_end_) {
      // To the server, a wait of zero is a request of another kind.
      const Seconds least = std::min(*options_.wait, Seconds(0.001));
      SetDuration(std::max({Seconds(0), least, Seconds(*wait_end_ - Clock::now())}),
                  request_.mutable_wait());
    }
    bool heard = false;
    const absl::Status status =
        connection_.channel().AcquireLease(attempt, request_, [&](const v1::Lease& lease) {
          heard = true;
          latest_ = lease;
          if (lease.state() == "waiting" && options_.on_wait) {
            options_.on_wait(ToLeaseInfo(WithFullNames(lease, connection_)));
          }
        });
    if (heard) patient_until_ = After(kQueuedOutage);
    if (heard && latest_.state() == "held") return absl::OkStatus();
    if (heard)
      RETURN_IF_ERROR(WaitingFor(status, absl::StrCat("a lease (", latest_.state_cause(), ")")));
    RETURN_IF_ERROR(status);
    return BadResponse("it ended the wait without a grant");
  }

  absl::Status OutlastRestarts(absl::FunctionRef<absl::Status()> send) const {
    for (;;) {
      absl::Status status = send();
      const Clock::time_point limit = std::min(patient_until_, wait_end_.value_or(patient_until_));
      if (!absl::IsUnavailable(status) || Clock::now() >= limit) return status;
    }
  }

  std::string Elsewhere() const {
    return absl::StrCat("the server at ", connection_.address(),
                        " is on another machine, or in another network namespace, so its GPUs may "
                        "not be here");
  }

  absl::Status NotLocal() const {
    return MakeError(
        absl::StatusCode::kFailedPrecondition, "SERVER_NOT_LOCAL",
        absl::StrCat(Elsewhere(), "; run this on the server's machine",
                     options_.same_machine.has_value() ? "" : ", or set same_machine to false"),
        {{"address", connection_.address()}});
  }

  Connection& connection_;
  const LeaseOptions& options_;
  const Call call_;
  std::optional<Clock::time_point> wait_end_;
  Clock::time_point patient_until_;
  v1::AcquireLeaseRequest request_;
  v1::Lease latest_;
  bool is_here_ = false;
};

}  // namespace

absl::StatusOr<Lease> AcquireOn(Connection& node, const Call& call, const LeaseOptions& options) {
  return Acquisition(node, call, options).Run();
}

}  // namespace gpuyard::internal
