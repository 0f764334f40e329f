#include "client/cpp/lease_client.h"

#include "client/cpp/lease_acquisition.h"
#include "client/cpp/lease_messages.h"
#include "client/cpp/messages.h"

namespace gpuyard::internal {

template <typename Response, typename Request>
absl::StatusOr<v1::Lease> LeaseClient::Send(const Call& call, Request request, std::string_view id,
                                            std::string_view key) const {
  RETURN_IF_ERROR(RequireUtf8(id, "a lease's id"));
  RETURN_IF_ERROR(RequireUtf8(key, "a lease's key"));
  request.set_id(id);
  request.set_key(key);
  Response response;
  ASSIGN_OR_RETURN(Connection* const node, nodes_.OwnerOf(call, id));
  RETURN_IF_ERROR(node->Send(call, request, &response));
  return WithFullNames(response.lease(), *node);
}

absl::StatusOr<Lease> LeaseClient::Acquire(const Call& whole, const LeaseOptions& options) const {
  Task task;
  for (const std::string& hint : options.wish.devices)
    RETURN_IF_ERROR(nodes_.FollowHint(hint, task));
  // One who will not queue at all still waits for a free GPU to be cleared of jobs.
  constexpr Seconds kClearingTime(6);
  const Seconds wait =
      options.wait == Seconds(0) ? kClearingTime : options.wait.value_or(whole.remaining());
  const bool wait_ends_first = wait + kLeaseWaitGrace < whole.remaining();
  const Call call = wait_ends_first ? whole.Within(wait).WithGrace(kLeaseWaitGrace) : whole;
  using Preference = Nodes::Preference;
  const Preference preference = options.same_machine.value_or(!options.duration)
                                    ? Preference::kThisMachine
                                    : Preference::kNone;
  ASSIGN_OR_RETURN(Connection* const node, nodes_.Choose(call, task, preference));
  return AcquireOn(*node, call, options);
}

absl::StatusOr<v1::Lease> LeaseClient::Book(const Call& call, const BookingOptions& options) const {
  RETURN_IF_ERROR(CheckLeaseOwner(options.owner));
  RETURN_IF_ERROR(RequireUtf8(options.purpose, "a booking's purpose"));
  RETURN_IF_ERROR(RequireUtf8(options.group, "a group's name"));
  v1::CreateBookingRequest request;
  RETURN_IF_ERROR(SetWish(options.wish, request.mutable_wish()));
  const auto since_1970 = options.start.time_since_epoch();
  const auto seconds = std::chrono::floor<std::chrono::seconds>(since_1970);
  request.mutable_start_time()->set_seconds(seconds.count());
  request.mutable_start_time()->set_nanos(
      static_cast<int32_t>(std::chrono::nanoseconds(since_1970 - seconds).count()));
  SetDuration(options.duration, request.mutable_duration());
  request.set_purpose(options.purpose);
  request.set_group(options.group);

  Task task;
  for (const std::string& hint : options.wish.devices)
    RETURN_IF_ERROR(nodes_.FollowHint(hint, task));
  ASSIGN_OR_RETURN(Connection* const node, nodes_.Choose(call, task));
  request.set_request_id(node->NewRequestId());
  v1::CreateBookingResponse response;
  RETURN_IF_ERROR(node->Retry(call, [&](Attempt attempt) {
    attempt.lease_owner = options.owner;
    return node->channel().Send(attempt, request, &response);
  }));
  return WithFullNames(response.booking(), *node);
}

absl::StatusOr<GpuNumbers> LeaseClient::Numbers(const Call& call) const {
  ASSIGN_OR_RETURN(Connection* const node,
                   nodes_.Choose(call, Task(), Nodes::Preference::kThisMachine));
  return GpuNumbers::Fetch(*node, call, /*for_here=*/true);
}

absl::StatusOr<std::vector<v1::Lease>> LeaseClient::List(const Call& call) const {
  std::vector<v1::Lease> leases;
  const auto read = [&](const Connection& node, const v1::ListLeasesResponse& page) {
    for (const v1::Lease& lease : page.leases()) leases.push_back(WithFullNames(lease, node));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(nodes_.ReadPages<v1::ListLeasesResponse>(call, v1::ListLeasesRequest(), read));
  return leases;
}

absl::StatusOr<v1::Lease> LeaseClient::Renew(const Call& call, std::string_view id,
                                             std::string_view key,
                                             std::optional<Seconds> duration) const {
  v1::RenewLeaseRequest request;
  if (duration) SetDuration(*duration, request.mutable_duration());
  return Send<v1::RenewLeaseResponse>(call, request, id, key);
}

absl::StatusOr<v1::Lease> LeaseClient::Release(const Call& call, std::string_view id,
                                               std::string_view key) const {
  return Send<v1::ReleaseLeaseResponse>(call, v1::ReleaseLeaseRequest(), id, key);
}

}  // namespace gpuyard::internal
