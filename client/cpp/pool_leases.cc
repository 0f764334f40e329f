// The calls of a Pool that concern leases.

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include "client/cpp/access.h"
#include "client/cpp/held_lease.h"
#include "client/cpp/lease_messages.h"
#include "client/cpp/messages.h"
#include "client/cpp/nodes.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "gpuyard/pool.h"

namespace gpuyard {
namespace internal {
namespace {

// One who has waited for hours should not give up on a server that is slow to restart.
constexpr Seconds kQueuedOutage(60);
// How many grants may lapse before they are confirmed, as a restart can make one do.
constexpr int kMaxLapsedGrants = 3;

// One request for a lease, until it is granted and confirmed.
class Acquisition {
 public:
  Acquisition(Connection& connection, const LeaseOptions& options)
      : connection_(connection), options_(options), call_(options.timeout, options.stop) {
    if (options.wait) wait_end_ = After(*options.wait);
  }

  absl::StatusOr<Lease> Run() {
    RETURN_IF_ERROR(FillRequest());
    for (int lapsed = 0;; ++lapsed) {
      request_.set_request_id(connection_.NewRequestId());
      RETURN_IF_ERROR(OutlastRestarts([&] {
        return connection_.Retry(call_, [&](const Attempt& attempt) { return Ask(attempt); });
      }));
      const auto lease = std::make_shared<HeldLease>(connection_.shared_from_this(), latest_);
      absl::Status confirmed = OutlastRestarts([&] { return lease->Renew(call_); });
      if (confirmed.ok()) {
        lease->Keep(options_.on_notice);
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
    RETURN_IF_ERROR(RequireUtf8(options_.purpose, "a lease's purpose"));
    RETURN_IF_ERROR(SetWish(options_.wish, request_.mutable_wish()));
    request_.set_purpose(options_.purpose);
    request_.set_replace_finished(options_.replace_finished);
    DescribeCaller(options_, &request_);
    if (options_.duration) {
      SetDuration(*options_.duration, request_.mutable_duration());
      return absl::OkStatus();
    }
    return SetProcess(options_.holder_pid.value_or(getpid()), request_.mutable_holder());
  }

  // The request id stays the same, so a server that granted it before it went gives the same lease.
  absl::Status Ask(const Attempt& attempt) {
    if (options_.same_machine && attempt.session == nullptr) return NotLocal();
    if (wait_end_) {
      SetDuration(std::max(Seconds(0), Seconds(*wait_end_ - Clock::now())),
                  request_.mutable_wait());
    }
    bool heard = false;
    const absl::Status status =
        connection_.channel().AcquireLease(attempt, request_, [&](const v1::Lease& lease) {
          heard = true;
          latest_ = lease;
          if (lease.state() == "waiting" && options_.on_wait) {
            options_.on_wait(ToLeaseInfo(lease, connection_.FullName("")));
          }
        });
    if (heard) patient_until_ = After(kQueuedOutage);
    if (heard && latest_.state() == "held") return absl::OkStatus();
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

  absl::Status NotLocal() const {
    return MakeError(
        absl::StatusCode::kFailedPrecondition, "SERVER_NOT_LOCAL",
        absl::StrCat("the server at ", connection_.address(),
                     " is on another machine, or in another network namespace, so its GPUs may "
                     "not be here; run this on the server's machine"),
        {{"address", connection_.address()}});
  }

  Connection& connection_;
  const LeaseOptions& options_;
  const Call call_;
  std::optional<Clock::time_point> wait_end_;
  Clock::time_point patient_until_;
  v1::AcquireLeaseRequest request_;
  v1::Lease latest_;
};

template <typename Response, typename Request>
absl::StatusOr<LeaseInfo> SendAboutLease(Nodes& nodes, Request request, std::string_view id,
                                         const LeaseCallOptions& options) {
  RETURN_IF_ERROR(RequireUtf8(id, "a lease's id"));
  RETURN_IF_ERROR(RequireUtf8(options.key, "a lease's key"));
  request.set_id(id);
  request.set_key(options.key);
  Response response;
  ASSIGN_OR_RETURN(Connection* const node, nodes.OwnerOf(id));
  RETURN_IF_ERROR(node->Send(Call(options.timeout, options.stop), request, &response));
  return ToLeaseInfo(response.lease(), node->FullName(""));
}

template <typename Response, typename Request>
absl::StatusOr<Device> SendAboutDevice(Nodes& nodes, Request request, std::string_view device,
                                       const CallOptions& options) {
  RETURN_IF_ERROR(RequireUtf8(device, "a device hint"));
  request.set_device(device);
  Response response;
  Task task;
  RETURN_IF_ERROR(nodes.FollowHint(device, task));
  if (nodes.is_cluster() && !task.has_value()) {
    return InvalidArgument("INVALID_DEVICE", "in a cluster, name the node too, as in /task:0/gpu:1",
                           {{"device", std::string(device)}});
  }
  RETURN_IF_ERROR(nodes.at(task.value_or(0)).Send(Call(options), request, &response));
  return ToDevice(response.device());
}

}  // namespace
}  // namespace internal

absl::StatusOr<Lease> Pool::AcquireLease(const LeaseOptions& options) const {
  internal::Task task;
  for (const std::string& hint : options.wish.devices)
    RETURN_IF_ERROR(nodes_->FollowHint(hint, task));
  using Preference = internal::Nodes::Preference;
  const Preference preference = options.same_machine ? Preference::kThisMachine : Preference::kNone;
  ASSIGN_OR_RETURN(internal::Connection* const node,
                   nodes_->Choose(internal::Call(options.timeout, options.stop), task, preference));
  return internal::Acquisition(*node, options).Run();
}

absl::StatusOr<std::vector<LeaseInfo>> Pool::Leases(const CallOptions& options) const {
  std::vector<LeaseInfo> leases;
  RETURN_IF_ERROR(nodes_->ReadPages<v1::ListLeasesResponse>(
      internal::Call(options), v1::ListLeasesRequest(),
      [&](const internal::Connection& node, const v1::ListLeasesResponse& page) {
        for (const v1::Lease& lease : page.leases()) {
          leases.push_back(internal::ToLeaseInfo(lease, node.FullName("")));
        }
        return absl::OkStatus();
      }));
  return leases;
}

absl::StatusOr<LeaseInfo> Pool::RenewLease(std::string_view id, std::optional<Seconds> duration,
                                           const LeaseCallOptions& options) const {
  v1::RenewLeaseRequest request;
  if (duration) internal::SetDuration(*duration, request.mutable_duration());
  return internal::SendAboutLease<v1::RenewLeaseResponse>(*nodes_, request, id, options);
}

absl::StatusOr<LeaseInfo> Pool::ReleaseLease(std::string_view id,
                                             const LeaseCallOptions& options) const {
  return internal::SendAboutLease<v1::ReleaseLeaseResponse>(*nodes_, v1::ReleaseLeaseRequest(), id,
                                                            options);
}

absl::StatusOr<Device> Pool::Drain(std::string_view device, std::string_view reason,
                                   const CallOptions& options) const {
  RETURN_IF_ERROR(internal::RequireUtf8(reason, "the reason for a drain"));
  v1::DrainDeviceRequest request;
  request.set_reason(reason);
  return internal::SendAboutDevice<v1::DrainDeviceResponse>(*nodes_, request, device, options);
}

absl::StatusOr<Device> Pool::Undrain(std::string_view device, const CallOptions& options) const {
  return internal::SendAboutDevice<v1::UndrainDeviceResponse>(*nodes_, v1::UndrainDeviceRequest(),
                                                              device, options);
}

}  // namespace gpuyard
