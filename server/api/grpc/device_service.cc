#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/api/devices_to_proto.h"
#include "server/api/grpc/services.h"
#include "server/service/from_proto.h"

namespace gpuyard::server {
namespace {

using grpc::CallbackServerContext;
using grpc::ServerUnaryReactor;

absl::StatusOr<std::string> ReadDeviceType(const std::string& text) {
  std::string type = absl::AsciiStrToUpper(text);
  if (type.empty() || type == "GPU" || type == "CPU") return type;
  return InvalidArgument("INVALID_REQUEST",
                         absl::StrCat("unknown device type ", Quote(text), "; use GPU or CPU"));
}

double LeastBacklog(Scheduler& scheduler) {
  const Machine& machine = scheduler.CurrentMachine();
  const auto& backlog = scheduler.workload().backlog();
  std::optional<double> least;
  for (int32_t gpu = 0; gpu < machine.first_cpu(); ++gpu) {
    if (!machine.devices[gpu].takes_jobs()) continue;
    least = std::min(least.value_or(backlog[gpu]), backlog[gpu]);
  }
  return std::max(0.0, least.value_or(backlog[machine.first_cpu()]));
}

// All its state is touched only by the loop's actions.
class DeviceWatch final : public grpc::ServerWriteReactor<v1::WatchDevicesResponse>,
                          public std::enable_shared_from_this<DeviceWatch> {
 public:
  explicit DeviceWatch(const Parts& parts) : parts_(parts) {}

  void Begin(const CallbackServerContext& context, const v1::WatchDevicesRequest& request) {
    self_ = shared_from_this();
    parts_.loop.Post([this, self = self_, status = Configure(context, request)] {
      status.ok() ? Look() : End(status);
    });
  }

  void OnWriteDone(bool ok) override {
    parts_.loop.Post([this, self = self_, ok] {
      writing_ = false;
      if (!ok) End(absl::CancelledError());
    });
  }

  void OnCancel() override {
    parts_.loop.Post([this, self = self_] { End(absl::CancelledError()); });
  }

  void OnDone() override { self_.reset(); }

 private:
  absl::Status Configure(const CallbackServerContext& context,
                         const v1::WatchDevicesRequest& request) {
    ASSIGN_OR_RETURN(caller_, IdentifyCaller(parts_, context, Role::kViewer));
    RETURN_IF_ERROR(parts_.streams.Open(ticket_));
    ASSIGN_OR_RETURN(type_, ReadDeviceType(request.type()));
    if (request.has_interval()) {
      ASSIGN_OR_RETURN(interval_, ReadDuration("interval", request.interval()));
    }
    interval_ = std::max<Clock::duration>(interval_, std::chrono::milliseconds(10));
    return absl::OkStatus();
  }

  void Look() {
    if (ended_) return;
    parts_.loop.PostAfter(interval_, [weak = weak_from_this()] {
      if (const std::shared_ptr<DeviceWatch> watch = weak.lock()) watch->Look();
    });
    if (writing_) return;
    v1::WatchDevicesResponse now;
    for (v1::Device& device : DescribeDevices(parts_, type_, caller_)) {
      *now.add_devices() = std::move(device);
    }
    for (const std::string& note : parts_.monitor.sources.pool.inventory().notes)
      now.add_notes(note);
    if (sent_.has_value() && sent_->SerializeAsString() == now.SerializeAsString()) return;
    writing_ = true;
    StartWrite(&sent_.emplace(std::move(now)));
  }

  void End(const absl::Status& status) {
    if (!std::exchange(ended_, true)) Finish(ToGrpcStatus(status));
  }

  const Parts& parts_;
  std::shared_ptr<DeviceWatch> self_;  // Until gRPC has done with it.
  OpenStreams::Ticket ticket_;
  std::string type_;
  Caller caller_;
  Clock::duration interval_ = std::chrono::seconds(1);
  std::optional<v1::WatchDevicesResponse> sent_;
  bool writing_ = false;
  bool ended_ = false;
};

class DeviceService final : public v1::DeviceService::CallbackService {
 public:
  explicit DeviceService(const Parts& parts) : parts_(parts) {}

  ServerUnaryReactor* GetServer(CallbackServerContext* context,
                                const v1::GetServerRequest* /*request*/,
                                v1::GetServerResponse* response) override {
    // A local client needs the answer to prove who it is.
    return AnswerOnLoop(parts_, context, Role::kNone, [=, this](const Caller& caller) {
      response->set_version(GPUYARD_VERSION);
      response->set_instance_id(parts_.instance_id);
      response->set_user(caller.user);
      response->set_role(RoleName(caller.role));
      response->set_node_id(parts_.node_id);
      if (caller.role == Role::kNone) return absl::OkStatus();
      response->set_overlaps_copies(
          std::ranges::any_of(parts_.machine.devices, &DeviceModel::is_card));
      response->set_jobs(static_cast<int32_t>(parts_.monitor.sources.scheduler.job_count()));
      response->set_queued_seconds(LeastBacklog(parts_.monitor.sources.scheduler));
      return absl::OkStatus();
    });
  }

  ServerUnaryReactor* ListDevices(CallbackServerContext* context,
                                  const v1::ListDevicesRequest* request,
                                  v1::ListDevicesResponse* response) override {
    return AnswerOnLoop(
        parts_, context, Role::kViewer, [=, this](const Caller& caller) -> absl::Status {
          ASSIGN_OR_RETURN(const std::string type, ReadDeviceType(request->type()));
          for (const std::string& note : parts_.monitor.sources.pool.inventory().notes)
            response->add_notes(note);
          return WritePage(*request, DescribeDevices(parts_, type, caller),
                           *response->mutable_devices(), *response);
        });
  }

  grpc::ServerWriteReactor<v1::WatchDevicesResponse>* WatchDevices(
      CallbackServerContext* context, const v1::WatchDevicesRequest* request) override {
    const auto watch = std::make_shared<DeviceWatch>(parts_);
    watch->Begin(*context, *request);
    return watch.get();
  }

 private:
  const Parts& parts_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeDeviceService(const Parts& parts) {
  return std::make_unique<DeviceService>(parts);
}

}  // namespace gpuyard::server
