#include "server/api/lease_messages.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <array>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/service/from_proto.h"
#include "server/service/to_proto.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMaxLeaseTextBytes = 1024;
constexpr int kMaxLeaseListLength = 256;

absl::Status CheckLeaseText(std::string_view field, std::string_view text) {
  if (text.size() <= kMaxLeaseTextBytes) return absl::OkStatus();
  return InvalidArgument(
      "LIMIT_EXCEEDED", absl::StrCat(field, " is past the limit of ", kMaxLeaseTextBytes, " bytes"),
      {{"limit", "name_bytes"}});
}

absl::Status CheckLeaseList(std::string_view field, int length) {
  if (length <= kMaxLeaseListLength) return absl::OkStatus();
  return InvalidArgument("INVALID_REQUEST",
                         absl::StrCat(field, " has more than ", kMaxLeaseListLength, " entries"));
}

absl::StatusOr<ProcessIdentity> ReadProcess(std::string_view field,
                                            const v1::ProcessIdentity& message) {
  RETURN_IF_ERROR(CheckLeaseText("boot_id", message.boot_id()));
  if (message.pid() <= 0) {
    return InvalidArgument("INVALID_REQUEST", absl::StrCat(field, ".pid must be positive"));
  }
  return ProcessIdentity{message.boot_id(), message.pid_namespace(), message.pid(),
                         message.start_time()};
}

absl::StatusOr<GpuWish> ReadWish(const v1::GpuWish& wish) {
  RETURN_IF_ERROR(CheckLeaseText("model", wish.model()));
  for (const std::string& hint : wish.devices()) RETURN_IF_ERROR(CheckLeaseText("a device", hint));
  return GpuWish{.count = wish.count(),
                 .min_memory_bytes = wish.min_memory_bytes(),
                 .model = wish.model(),
                 .devices = {wish.devices().begin(), wish.devices().end()},
                 .memory_bytes = wish.memory_bytes()};
}

void WriteLimits(const LimitsReport::Entry& entry, v1::LeaseLimits& message) {
  message.set_name(entry.name);
  if (entry.max_gpus) message.set_max_gpus(*entry.max_gpus);
  if (entry.max_length) *message.mutable_max_lease() = ToDuration(*entry.max_length);
  message.set_held_gpus(entry.held_gpus);
  message.set_recent_gpu_hours(entry.recent_gpu_hours);
  message.mutable_members()->Assign(entry.members.begin(), entry.members.end());
}

}  // namespace

absl::StatusOr<LeaseRequest> ReadLeaseRequest(const v1::AcquireLeaseRequest& message) {
  RETURN_IF_ERROR(CheckLeaseText("request_id", message.request_id()));
  ASSIGN_OR_RETURN(GpuWish wish, ReadWish(message.wish()));
  const auto& exported = message.exported_uuids();
  RETURN_IF_ERROR(CheckLeaseList("exported_uuids", exported.size()));
  LeaseRequest request{.request_id = message.request_id(),
                       .wish = std::move(wish),
                       .purpose = message.purpose(),
                       .replace_finished = message.replace_finished(),
                       .command_line = absl::StrJoin(message.command_line(), " "),
                       .exported_uuids = {exported.begin(), exported.end()}};
  if (message.has_wait()) request.wait = Clock::duration();
  if (message.wait().seconds() != 0 || message.wait().nanos() != 0) {
    ASSIGN_OR_RETURN(request.wait, ReadDuration("wait", message.wait()));
  }
  if (message.has_duration()) {
    ASSIGN_OR_RETURN(request.duration, ReadDuration("duration", message.duration()));
  }
  if (message.has_time_limit()) {
    if (message.has_duration()) {
      return InvalidArgument("INVALID_REQUEST",
                             "give a lease a duration or a time limit, not both");
    }
    ASSIGN_OR_RETURN(request.time_limit, ReadDuration("time_limit", message.time_limit()));
  }
  if (message.has_holder()) {
    ASSIGN_OR_RETURN(request.holder, ReadProcess("holder", message.holder()));
  }
  return request;
}

absl::StatusOr<LeaseRenewal> ReadRenewal(const v1::RenewLeaseRequest& message) {
  LeaseRenewal renewal{message.id(), message.key()};
  if (message.has_duration()) {
    ASSIGN_OR_RETURN(renewal.duration, ReadDuration("duration", message.duration()));
  }
  if (message.has_command()) {
    ASSIGN_OR_RETURN(renewal.command, ReadProcess("command", message.command()));
  }
  if (message.has_report()) {
    const v1::ProcessReport& report = message.report();
    RETURN_IF_ERROR(CheckLeaseList("report.processes", report.processes_size()));
    renewal.report = {.look = report.look(), .used = report.used(), .last = report.last()};
    for (const v1::ProcessIdentity& process : report.processes()) {
      ASSIGN_OR_RETURN(renewal.report->processes.emplace_back(),
                       ReadProcess("report.processes", process));
    }
  }
  return renewal;
}

absl::StatusOr<BookingRequest> ReadBookingRequest(const v1::CreateBookingRequest& message) {
  // The server's clock ends in 2262.
  constexpr int64_t kLatestSeconds = 9'000'000'000;
  RETURN_IF_ERROR(CheckLeaseText("request_id", message.request_id()));
  RETURN_IF_ERROR(CheckLeaseText("group", message.group()));
  const google::protobuf::Timestamp& start = message.start_time();
  if (start.seconds() <= 0 || start.seconds() > kLatestSeconds) {
    return InvalidArgument("INVALID_REQUEST",
                           "a booking needs a start_time within the next five years");
  }
  BookingRequest request{.request_id = message.request_id(),
                         .start = WallTime(std::chrono::seconds(start.seconds())) +
                                  std::chrono::nanoseconds(start.nanos()),
                         .purpose = message.purpose(),
                         .group = message.group()};
  ASSIGN_OR_RETURN(request.wish, ReadWish(message.wish()));
  ASSIGN_OR_RETURN(request.duration, ReadDuration("duration", message.duration()));
  return request;
}

v1::GetLimitsResponse DescribeLimits(const LeaseManager& leases, const Caller& caller) {
  const LimitsReport report = leases.DescribeLimits(ForLeases(caller));
  v1::GetLimitsResponse message;
  for (const LimitsReport::Entry& user : report.users) WriteLimits(user, *message.add_users());
  for (const LimitsReport::Entry& group : report.groups) WriteLimits(group, *message.add_groups());
  message.set_file_error(leases.LimitsError());
  return message;
}

v1::Lease DescribeLease(const Lease& lease, const LeaseManager& leases, const Viewer& viewer) {
  constexpr std::array kStates = {"waiting", "held", "ending", "ended", "booked"};
  v1::Lease message;
  message.set_id(lease.id);
  message.set_state(kStates[static_cast<size_t>(lease.state)]);
  message.set_state_cause(lease.cause);
  message.set_owner(lease.owner);
  message.set_purpose(PurposeFor(viewer, lease));
  v1::GpuWish& wish = *message.mutable_wish();
  wish.set_count(lease.wish.count);
  wish.set_min_memory_bytes(lease.wish.min_memory_bytes);
  wish.set_model(lease.wish.model);
  for (const std::string& hint : lease.wish.devices) wish.add_devices(hint);
  wish.set_memory_bytes(lease.wish.memory_bytes);
  for (const int32_t number : lease.gpus) {
    const Card& card = leases.CardOf(number);
    v1::LeasedGpu& gpu = *message.add_gpus();
    gpu.set_name(card.name);
    gpu.set_uuid(card.uuid);
    gpu.set_model(card.model);
  }
  message.set_queue_position(lease.queue_position);
  if (lease.holder.has_value()) message.set_holder_pid(lease.holder->pid);
  *message.mutable_create_time() = ToTimestamp(lease.create_time);
  if (lease.grant_time.has_value()) *message.mutable_grant_time() = ToTimestamp(*lease.grant_time);
  if (lease.expire_time.has_value())
    *message.mutable_expire_time() = ToTimestamp(*lease.expire_time);
  if (lease.by_heartbeat) *message.mutable_heartbeat() = ToDuration(LeaseManager::kHeartbeat);
  for (const LeaseNotice& notice : lease.notices) {
    v1::LeaseNotice& written = *message.add_notices();
    written.set_kind(notice.kind);
    written.set_message(notice.message);
  }
  if (lease.idle_for) *message.mutable_idle_duration() = ToDuration(*lease.idle_for);
  if (lease.peak_memory_bytes) message.set_peak_memory_bytes(*lease.peak_memory_bytes);
  if (lease.mean_utilization_percent) {
    message.set_mean_utilization_percent(*lease.mean_utilization_percent);
  }
  if (lease.expected_start_time) {
    *message.mutable_expected_start_time() = ToTimestamp(*lease.expected_start_time);
  }
  if (lease.time_limit) *message.mutable_time_limit() = ToDuration(*lease.time_limit);
  if (lease.start_time) *message.mutable_start_time() = ToTimestamp(*lease.start_time);
  message.set_group(lease.group);
  return message;
}

LeaseCaller ForLeases(const Caller& caller) {
  return {caller.user, caller.is_admin(), caller.session == nullptr ? 0 : caller.session->pid};
}

}  // namespace gpuyard::server
