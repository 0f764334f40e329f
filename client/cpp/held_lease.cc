#include "client/cpp/held_lease.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <condition_variable>

#include "client/cpp/connection.h"
#include "client/cpp/lease_messages.h"
#include "client/cpp/messages.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace internal {
namespace {

// Renewals also bring the notices, so they go on even where the server needs no heartbeat.
constexpr Seconds kNoticeInterval(2);
constexpr Seconds kLeastHeartbeat(0.01);
constexpr Seconds kHeartbeatTimeout(20);
// Longer than a restart of the server.
constexpr Seconds kQuietOutage(30);
constexpr size_t kMaxRememberedNotices = 100;

absl::Status LeaseEnded(const std::string& id, std::string_view cause) {
  return MakeError(absl::StatusCode::kNotFound, "LEASE_NOT_FOUND",
                   absl::StrCat("lease ", id, " has ended: ", cause), {{"lease", id}});
}

// Another process needs the connection file, if there is one, to reach the server.
std::string AddressToPassOn(Connection& connection) {
  const Address& address = connection.channel().address();
  return address.tls == nullptr ? address.text : address.tls->file;
}

}  // namespace

HeldLease::HeldLease(std::shared_ptr<Connection> connection, const v1::Lease& grant, bool is_here)
    : connection_(std::move(connection)),
      grant_(ToLeaseInfo(WithFullNames(grant, *connection_))),
      key_(grant.key()),
      local_address_(is_here ? std::optional(AddressToPassOn(*connection_)) : std::nullopt),
      latest_(WithFullNames(grant, *connection_)) {}

HeldLease::~HeldLease() {
  done_.request_stop();
  thread_ = {};
  if (!must_release_) return;
  const Seconds patience = connection_->Patience(connection_->options().connect_timeout);
  const absl::Status released = Release(Call(patience, {}));
  if (released.ok()) return;
  connection_->ShowWarnings(
      {absl::StrCat("lease ", grant_.id, " was not released (", released.message(),
                    "), so it may last until its holder "
                    "exits or its time is up")});
}

v1::Lease HeldLease::latest() const {
  const std::lock_guard lock(mutex_);
  return latest_;
}

absl::Status HeldLease::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

std::vector<std::string> HeldLease::uuids() const {
  std::vector<std::string> uuids;
  uuids.reserve(grant_.gpus.size());
  for (const LeasedGpu& gpu : grant_.gpus) uuids.push_back(gpu.uuid);
  return uuids;
}

absl::Status HeldLease::UseNumbers(GpuNumbers numbers) {
  ASSIGN_OR_RETURN(numbered_variables_, numbers.Environment(uuids()));
  numbers_ = std::move(numbers);
  return absl::OkStatus();
}

void HeldLease::Keep(std::function<void(const LeaseNotice&)> on_notice,
                     const std::optional<LeaseNotice>& first) {
  on_notice_ = std::move(on_notice);
  thread_ = std::jthread([this, first] {
    if (first.has_value()) Tell(*first);
    Work();
  });
}

absl::Status HeldLease::Renew(const Call& call, v1::RenewLeaseRequest request) {
  RETURN_IF_ERROR(status());
  request.set_id(grant_.id);
  request.set_key(key_);
  v1::RenewLeaseResponse response;
  absl::Status sent = connection_->Send(call, request, &response);
  if (!sent.ok() && ErrorReason(sent) != "LEASE_NOT_FOUND") return sent;

  const std::lock_guard lock(mutex_);
  if (!status_.ok()) return status_;
  if (sent.ok()) {
    latest_ = WithFullNames(response.lease(), *connection_);
    if (latest_.state() == "held") return sent;
    sent = LeaseEnded(grant_.id, latest_.state_cause());
  } else {
    latest_.set_state("ended");
  }
  must_release_ = false;
  return status_ = sent;
}

absl::Status HeldLease::Release(const Call& call) {
  // First, so that the thread does not take the release for a loss.
  done_.request_stop();
  v1::ReleaseLeaseRequest request;
  request.set_id(grant_.id);
  request.set_key(key_);
  v1::ReleaseLeaseResponse response;
  const absl::Status sent = connection_->Send(call, request, &response);
  if (ErrorReason(sent) != "LEASE_NOT_FOUND") RETURN_IF_ERROR(sent);
  const std::lock_guard lock(mutex_);
  latest_.set_state(response.lease().state() == "ending" ? "ending" : "ended");
  status_.Update(LeaseEnded(grant_.id, "it was released"));
  must_release_ = false;
  return absl::OkStatus();
}

void HeldLease::Detach() {
  done_.request_stop();
  const std::lock_guard lock(mutex_);
  must_release_ = false;
}

void HeldLease::Work() {
  const std::stop_token done = done_.get_token();
  std::condition_variable_any never;
  Clock::time_point heard_at = Clock::now();
  while (!done.stop_requested()) {
    const LeaseInfo lease = ToLeaseInfo(latest());
    for (const LeaseNotice& notice : lease.notices) Tell(notice);
    {
      const Seconds pause =
          std::clamp(lease.heartbeat.value_or(kNoticeInterval), kLeastHeartbeat, kNoticeInterval);
      std::unique_lock lock(mutex_);
      never.wait_until(lock, done, After(pause), [] { return false; });
    }
    const absl::Status renewed = Renew(Call(kHeartbeatTimeout, done));
    if (done.stop_requested()) return;
    if (renewed.ok()) {
      heard_at = Clock::now();
    } else if (!status().ok()) {
      Tell({"lost", std::string(status().message())});
      break;
    } else if (Clock::now() - heard_at > kQuietOutage) {
      Tell({"unreachable", absl::StrCat("the server at ", connection_->address(),
                                        " does not renew lease ", grant_.id, "; still trying")});
    }
  }
  // A lost lease stays ending while its program is on the GPUs, which a booking may yet need.
  v1::RenewLeaseRequest request;
  request.set_id(grant_.id);
  request.set_key(key_);
  for (v1::Lease lease = latest(); lease.state() == "ending" && !done.stop_requested();) {
    const LeaseInfo info = ToLeaseInfo(lease);
    for (const LeaseNotice& notice : info.notices) {
      if (notice.kind == "stop" || notice.kind == "stop_warning") Tell(notice);
    }
    if (!Call({}, done).Sleep(kNoticeInterval, "the lease's end").ok()) return;
    v1::RenewLeaseResponse response;
    const absl::Status sent = connection_->Send(Call(kHeartbeatTimeout, done), request, &response);
    if (ErrorReason(sent) == "LEASE_NOT_FOUND") return;
    if (sent.ok()) lease = WithFullNames(response.lease(), *connection_);
  }
}

void HeldLease::Tell(const LeaseNotice& notice) {
  if (std::ranges::count(told_, notice) > 0) return;
  if (told_.size() == kMaxRememberedNotices) told_.erase(told_.begin());
  told_.push_back(notice);
  if (on_notice_) {
    on_notice_(notice);
  } else {
    connection_->ShowWarnings({notice.message});
  }
}

}  // namespace internal

const std::string& Lease::id() const { return state_->grant().id; }
const std::string& Lease::key() const { return state_->key(); }
const std::vector<LeasedGpu>& Lease::gpus() const { return state_->grant().gpus; }
LeaseInfo Lease::info() const { return internal::ToLeaseInfo(state_->latest()); }
absl::Status Lease::status() const { return state_->status(); }
void Lease::Detach() const { state_->Detach(); }

std::string Lease::visible_devices() const { return absl::StrJoin(state_->uuids(), ","); }

std::vector<std::string> Lease::environment() const {
  std::vector<std::string> variables = state_->numbered_variables();
  if (variables.empty()) variables.push_back("CUDA_VISIBLE_DEVICES=" + visible_devices());
  variables.push_back("GPUYARD_LEASE_ID=" + id());
  return variables;
}

absl::Status Lease::Follow(int pid, const CallOptions& options) const {
  v1::RenewLeaseRequest request;
  RETURN_IF_ERROR(internal::SetProcess(pid, request.mutable_command()));
  return state_->Renew(internal::Call(options), std::move(request));
}

absl::Status Lease::Renew(Seconds duration, const CallOptions& options) const {
  v1::RenewLeaseRequest request;
  internal::SetDuration(duration, request.mutable_duration());
  return state_->Renew(internal::Call(options), std::move(request));
}

absl::Status Lease::Release(const CallOptions& options) const {
  return state_->Release(internal::Call(options));
}

}  // namespace gpuyard
