// LeaseService: turns messages into calls of the lease manager, and its answers into messages.

#include <absl/strings/str_join.h>
#include <google/protobuf/util/time_util.h>

#include <array>

#include "server/base/shutting_down.h"
#include "server/leases/privacy.h"
#include "server/rpc/devices_to_proto.h"
#include "server/rpc/from_proto.h"
#include "server/rpc/services.h"
#include "server/rpc/to_proto.h"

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

absl::StatusOr<LeaseRequest> ReadLeaseRequest(const v1::AcquireLeaseRequest& message) {
  RETURN_IF_ERROR(ParsingError(message.unknown_fields()));
  const v1::GpuWish& wish = message.wish();
  RETURN_IF_ERROR(CheckLeaseText("request_id", message.request_id()));
  RETURN_IF_ERROR(CheckLeaseText("model", wish.model()));
  for (const std::string& hint : wish.devices()) RETURN_IF_ERROR(CheckLeaseText("a device", hint));
  const auto& exported = message.exported_uuids();
  RETURN_IF_ERROR(CheckLeaseList("exported_uuids", exported.size()));
  LeaseRequest request{.request_id = message.request_id(),
                       .wish = {.count = wish.count(),
                                .min_memory_bytes = wish.min_memory_bytes(),
                                .model = wish.model(),
                                .devices = {wish.devices().begin(), wish.devices().end()},
                                .memory_bytes = wish.memory_bytes()},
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

v1::Lease DescribeLease(const Lease& lease, const LeaseManager& leases, const Viewer& viewer) {
  constexpr std::array kStates = {"waiting", "held", "ending", "ended"};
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
  return message;
}

LeaseCaller ForLeases(const Caller& caller) {
  return {caller.user, caller.is_admin(), caller.session == nullptr ? 0 : caller.session->pid};
}

// All its state is touched only by the loop's actions.
class LeaseStream final : public grpc::ServerWriteReactor<v1::AcquireLeaseResponse>,
                          public std::enable_shared_from_this<LeaseStream> {
 public:
  explicit LeaseStream(Core& core) : core_(core) {}

  void Begin(absl::StatusOr<Caller> caller, absl::StatusOr<LeaseRequest> request) {
    self_ = shared_from_this();
    core_.loop->Post([this, self = self_, caller = std::move(caller),
                      request = std::move(request)]() mutable {
      if (!caller.ok()) return End(caller.status());
      if (!request.ok()) return End(request.status());
      if (core_.gate.closed()) return End(ShuttingDown());
      if (const absl::Status opened = core_.streams.Open(place_); !opened.ok()) return End(opened);
      viewer_ = ViewerOf(*caller);
      for (std::string& hint : request->wish.devices) hint = HintForTask(hint, caller->task);
      ticket_ =
          core_.leases.Acquire(ForLeases(*caller), *request,
                               [self](const absl::StatusOr<Lease>& lease, const std::string& key) {
                                 lease.ok() ? self->Send(*lease, key) : self->End(lease.status());
                               });
    });
  }

  void OnWriteDone(bool ok) override {
    core_.loop->Post([this, self = self_, ok] {
      writing_ = false;
      ok ? Proceed() : End(absl::CancelledError());
    });
  }

  void OnCancel() override {
    core_.loop->Post([this, self = self_] { End(absl::CancelledError()); });
  }

  void OnDone() override { self_.reset(); }

 private:
  // A caller that reads slowly gets only the latest.
  void Send(const Lease& lease, const std::string& key) {
    next_ = DescribeLease(lease, core_.leases, viewer_);
    next_->set_key(key);
    granted_ = lease.state != Lease::State::kWaiting;
    Proceed();
  }

  void Proceed() {
    if (ended_ || writing_) return;
    if (next_.has_value()) {
      *sent_.mutable_lease() = *std::exchange(next_, std::nullopt);
      writing_ = true;
      StartWrite(&sent_);
    } else if (granted_) {
      End(absl::OkStatus());
    }
  }

  void End(const absl::Status& status) {
    if (std::exchange(ended_, true)) return;
    core_.leases.StopListening(ticket_);
    Finish(ToGrpcStatus(status));
  }

  Core& core_;
  std::shared_ptr<LeaseStream> self_;  // Until gRPC has done with it.
  OpenStreams::Ticket place_;
  Viewer viewer_;
  uint64_t ticket_ = 0;
  v1::AcquireLeaseResponse sent_;
  std::optional<v1::Lease> next_;
  bool granted_ = false;
  bool writing_ = false;
  bool ended_ = false;
};

class LeaseService final : public v1::LeaseService::CallbackService {
 public:
  explicit LeaseService(Core& core) : core_(core) {}

  grpc::ServerWriteReactor<v1::AcquireLeaseResponse>* AcquireLease(
      grpc::CallbackServerContext* context, const v1::AcquireLeaseRequest* request) override {
    const auto stream = std::make_shared<LeaseStream>(core_);
    stream->Begin(IdentifyOwner(core_, *context, Identity::kForOneProcess, "lease GPUs"),
                  ReadLeaseRequest(*request));
    return stream.get();
  }

  grpc::ServerUnaryReactor* RenewLease(grpc::CallbackServerContext* context,
                                       const v1::RenewLeaseRequest* request,
                                       v1::RenewLeaseResponse* response) override {
    return BeginOnLoop(
        core_, context, Role::kUser, [=, this](const Caller& caller, const Done& done) {
          const absl::StatusOr<LeaseRenewal> renewal = ReadRenewal(*request);
          if (!renewal.ok()) return done(renewal.status());
          core_.leases.Renew(ForLeases(caller), *renewal, AnswerRenewal(*response, caller, done));
        });
  }

  grpc::ServerUnaryReactor* ReleaseLease(grpc::CallbackServerContext* context,
                                         const v1::ReleaseLeaseRequest* request,
                                         v1::ReleaseLeaseResponse* response) override {
    return BeginOnLoop(core_, context, Role::kUser,
                       [=, this](const Caller& caller, const Done& done) {
                         core_.leases.Release(ForLeases(caller), request->id(), request->key(),
                                              AnswerInto(*response->mutable_lease(), caller, done));
                       });
  }

  grpc::ServerUnaryReactor* ListLeases(grpc::CallbackServerContext* context,
                                       const v1::ListLeasesRequest* request,
                                       v1::ListLeasesResponse* response) override {
    return AnswerOnLoop(core_, context, Role::kViewer, [=, this](const Caller& caller) {
      const std::vector<const Lease*> leases = core_.leases.List();
      std::vector<v1::Lease> messages;
      messages.reserve(leases.size());
      for (const Lease* lease : leases) {
        messages.push_back(DescribeLease(*lease, core_.leases, ViewerOf(caller)));
      }
      return WritePage(*request, std::move(messages), *response->mutable_leases(), *response);
    });
  }

  grpc::ServerUnaryReactor* DrainDevice(grpc::CallbackServerContext* context,
                                        const v1::DrainDeviceRequest* request,
                                        v1::DrainDeviceResponse* response) override {
    return SetDrain(context, request->device(), request->reason(), *response->mutable_device());
  }

  grpc::ServerUnaryReactor* UndrainDevice(grpc::CallbackServerContext* context,
                                          const v1::UndrainDeviceRequest* request,
                                          v1::UndrainDeviceResponse* response) override {
    return SetDrain(context, request->device(), std::nullopt, *response->mutable_device());
  }

 private:
  LeaseManager::Answer AnswerInto(v1::Lease& message, const Caller& caller, const Done& done) {
    return [this, &message, viewer = ViewerOf(caller), done](const absl::StatusOr<Lease>& lease) {
      if (lease.ok()) message = DescribeLease(*lease, core_.leases, viewer);
      done(lease.status());
    };
  }

  LeaseManager::Answer AnswerRenewal(v1::RenewLeaseResponse& response, const Caller& caller,
                                     const Done& done) {
    return [&response, answer = AnswerInto(*response.mutable_lease(), caller, done)](
               const absl::StatusOr<Lease>& lease) {
      if (lease.ok()) response.set_look(lease->look);
      if (lease.ok() && lease->superseded_time.has_value()) {
        *response.mutable_superseded_time() = ToTimestamp(*lease->superseded_time);
      }
      answer(lease);
    };
  }

  grpc::ServerUnaryReactor* SetDrain(grpc::CallbackServerContext* context, const std::string& hint,
                                     const std::optional<std::string>& reason, v1::Device& device) {
    return BeginOnLoop(
        core_, context, Role::kAdmin, [=, this, &device](const Caller& caller, const Done& done) {
          core_.leases.SetDrain(ForLeases(caller), HintForTask(hint, caller.task), reason,
                                [this, &device, done, caller](const absl::StatusOr<int32_t>& gpu) {
                                  if (gpu.ok())
                                    device = DescribeDevices(core_, "GPU", caller)[*gpu];
                                  done(gpu.status());
                                });
        });
  }

  Core& core_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeLeaseService(Core& core) {
  return std::make_unique<LeaseService>(core);
}

}  // namespace gpuyard::server
