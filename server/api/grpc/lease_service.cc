#include <algorithm>

#include "common/status_macros.h"
#include "common/users_file.h"
#include "server/api/devices_to_proto.h"
#include "server/api/grpc/services.h"
#include "server/api/lease_messages.h"
#include "server/base/log.h"
#include "server/base/shutting_down.h"
#include "server/service/to_proto.h"

namespace gpuyard::server {
namespace {

// The caller, or the user for whom an admin asks. The admin's freedom from quotas still applies.
absl::StatusOr<Caller> IdentifyLeaseOwner(const Parts& parts,
                                          grpc::CallbackServerContext& context) {
  const auto header = context.client_metadata().find("gpuyard-lease-owner");
  if (header == context.client_metadata().end()) {
    return IdentifyOwner(parts, context, Identity::kForOneProcess, "lease GPUs");
  }
  ASSIGN_OR_RETURN(Caller caller, IdentifyCaller(parts, context, Role::kAdmin));
  std::string owner(header->second.data(), header->second.size());
  constexpr size_t kMaxOwnerBytes = 256;
  if (owner.empty() || owner.size() > kMaxOwnerBytes || owner == kAnonymous) {
    return InvalidArgument("INVALID_REQUEST", "a lease's owner must be the name of a user");
  }
  if (owner != caller.user) LogAdminAction(caller.user, "request lease for", owner);
  caller.user = std::move(owner);
  return caller;
}

std::vector<const Lease*> LeasesAndBookings(const LeaseManager& leases) {
  std::vector<const Lease*> all = leases.List();
  for (const Lease* booking : leases.ListBookings()) all.push_back(booking);
  return all;
}

v1::GetHoldingsResponse HoldingsOf(const Parts& parts, const std::string& user,
                                   const Viewer& viewer) {
  v1::GetHoldingsResponse holdings;
  for (const Lease* lease : LeasesAndBookings(parts.leases)) {
    if (lease->owner == user) *holdings.add_leases() = DescribeLease(*lease, parts.leases, viewer);
  }
  int32_t jobs = 0;
  for (const JobRecord& job : parts.registry.List())
    jobs += job.owner == user && !job.detached ? 1 : 0;
  for (const auto& [number, job] : parts.stored_jobs.jobs()) {
    jobs += job.owner == user && !job.end_stored ? 1 : 0;
  }
  holdings.set_jobs(jobs);
  holdings.set_commands(parts.commands.ActiveCountOf(user));
  for (const Resident* tensor : parts.residents.List(user, "", SIZE_MAX)) {
    holdings.set_tensors(holdings.tensors() + 1);
    holdings.set_tensor_bytes(holdings.tensor_bytes() + ByteSize(tensor->type));
  }
  const auto is_published = [&](const NamedModel* model) {
    return model->owner == user && !model->versions.empty();
  };
  holdings.set_published_models(
      static_cast<int32_t>(std::ranges::count_if(parts.catalog.ListAll(), is_published)));
  return holdings;
}

// All its state is touched only by the loop's actions.
class LeaseStream final : public grpc::ServerWriteReactor<v1::AcquireLeaseResponse>,
                          public std::enable_shared_from_this<LeaseStream> {
 public:
  explicit LeaseStream(const Parts& parts) : parts_(parts) {}

  void Begin(absl::StatusOr<Caller> caller, absl::StatusOr<LeaseRequest> request) {
    self_ = shared_from_this();
    parts_.loop.Post([this, self = self_, caller = std::move(caller),
                      request = std::move(request)]() mutable {
      if (!caller.ok()) return End(caller.status());
      if (!request.ok()) return End(request.status());
      if (parts_.registry.closed()) return End(ShuttingDown());
      if (const absl::Status opened = parts_.streams.Open(place_); !opened.ok()) return End(opened);
      viewer_ = ViewerOf(*caller);
      for (std::string& hint : request->wish.devices) hint = HintForTask(hint, caller->task);
      ticket_ =
          parts_.leases.Acquire(ForLeases(*caller), *request,
                                [self](const absl::StatusOr<Lease>& lease, const std::string& key) {
                                  lease.ok() ? self->Send(*lease, key) : self->End(lease.status());
                                });
    });
  }

  void OnWriteDone(bool ok) override {
    parts_.loop.Post([this, self = self_, ok] {
      writing_ = false;
      ok ? Proceed() : End(absl::CancelledError());
    });
  }

  void OnCancel() override {
    parts_.loop.Post([this, self = self_] { End(absl::CancelledError()); });
  }

  void OnDone() override { self_.reset(); }

 private:
  // A caller that reads slowly gets only the latest.
  void Send(const Lease& lease, const std::string& key) {
    next_ = DescribeLease(lease, parts_.leases, viewer_);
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
    parts_.leases.StopListening(ticket_);
    Finish(ToGrpcStatus(status));
  }

  const Parts& parts_;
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
  explicit LeaseService(const Parts& parts) : parts_(parts) {}

  grpc::ServerWriteReactor<v1::AcquireLeaseResponse>* AcquireLease(
      grpc::CallbackServerContext* context, const v1::AcquireLeaseRequest* request) override {
    const auto stream = std::make_shared<LeaseStream>(parts_);
    const absl::Status parsed = ParsingError(request->unknown_fields());
    stream->Begin(IdentifyLeaseOwner(parts_, *context),
                  parsed.ok() ? ReadLeaseRequest(*request) : parsed);
    return stream.get();
  }

  grpc::ServerUnaryReactor* RenewLease(grpc::CallbackServerContext* context,
                                       const v1::RenewLeaseRequest* request,
                                       v1::RenewLeaseResponse* response) override {
    return BeginOnLoop(
        parts_, context, Role::kUser, [=, this](const Caller& caller, const Done& done) {
          const absl::StatusOr<LeaseRenewal> renewal = ReadRenewal(*request);
          if (!renewal.ok()) return done(renewal.status());
          parts_.leases.Renew(ForLeases(caller), *renewal, AnswerRenewal(*response, caller, done));
        });
  }

  grpc::ServerUnaryReactor* ReleaseLease(grpc::CallbackServerContext* context,
                                         const v1::ReleaseLeaseRequest* request,
                                         v1::ReleaseLeaseResponse* response) override {
    return BeginOnLoop(
        parts_, context, Role::kUser, [=, this](const Caller& caller, const Done& done) {
          parts_.leases.Release(ForLeases(caller), request->id(), request->key(),
                                AnswerInto(*response->mutable_lease(), caller, done));
        });
  }

  grpc::ServerUnaryReactor* ListLeases(grpc::CallbackServerContext* context,
                                       const v1::ListLeasesRequest* request,
                                       v1::ListLeasesResponse* response) override {
    return AnswerOnLoop(parts_, context, Role::kViewer, [=, this](const Caller& caller) {
      const std::vector<const Lease*> leases = LeasesAndBookings(parts_.leases);
      std::vector<v1::Lease> messages;
      messages.reserve(leases.size());
      for (const Lease* lease : leases) {
        messages.push_back(DescribeLease(*lease, parts_.leases, ViewerOf(caller)));
      }
      return WritePage(*request, std::move(messages), *response->mutable_leases(), *response);
    });
  }

  grpc::ServerUnaryReactor* CreateBooking(grpc::CallbackServerContext* context,
                                          const v1::CreateBookingRequest* request,
                                          v1::CreateBookingResponse* response) override {
    const absl::StatusOr<Caller> owner = IdentifyLeaseOwner(parts_, *context);
    return BeginOnLoop(parts_, context, Role::kUser,
                       [=, this](const Caller& caller, const Done& done) {
                         if (!owner.ok()) return done(owner.status());
                         const absl::Status parsed = ParsingError(request->unknown_fields());
                         absl::StatusOr<BookingRequest> booking =
                             parsed.ok() ? ReadBookingRequest(*request) : parsed;
                         if (!booking.ok()) return done(booking.status());
                         for (std::string& hint : booking->wish.devices)
                           hint = HintForTask(hint, caller.task);
                         parts_.leases.Book(ForLeases(*owner), *booking,
                                            AnswerInto(*response->mutable_booking(), caller, done));
                       });
  }

  grpc::ServerUnaryReactor* GetLimits(grpc::CallbackServerContext* context,
                                      const v1::GetLimitsRequest* /*request*/,
                                      v1::GetLimitsResponse* response) override {
    return AnswerOnLoop(parts_, context, Role::kViewer, [=, this](const Caller& caller) {
      *response = DescribeLimits(parts_.leases, caller);
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* GetHoldings(grpc::CallbackServerContext* context,
                                        const v1::GetHoldingsRequest* request,
                                        v1::GetHoldingsResponse* response) override {
    return AnswerOnLoop(parts_, context, Role::kAdmin, [=, this](const Caller& caller) {
      *response = HoldingsOf(parts_, request->user(), ViewerOf(caller));
      return absl::OkStatus();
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
      if (lease.ok()) message = DescribeLease(*lease, parts_.leases, viewer);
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
        parts_, context, Role::kAdmin, [=, this, &device](const Caller& caller, const Done& done) {
          parts_.leases.SetDrain(ForLeases(caller), HintForTask(hint, caller.task), reason,
                                 [this, &device, done, caller](const absl::StatusOr<int32_t>& gpu) {
                                   if (gpu.ok())
                                     device = DescribeDevices(parts_, "GPU", caller)[*gpu];
                                   done(gpu.status());
                                 });
        });
  }

  const Parts& parts_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeLeaseService(const Parts& parts) {
  return std::make_unique<LeaseService>(parts);
}

}  // namespace gpuyard::server
