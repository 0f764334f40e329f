#include "client/cpp/channel.h"

#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <optional>
#include <thread>

#include "client/cpp/local_session.h"
#include "common/status_macros.h"
#include "gpuyard/v1/services.grpc.pb.h"
#include "proto/grpc_status.h"

namespace gpuyard::internal {
namespace {

using Headers = std::vector<std::pair<std::string, std::string>>;

std::shared_ptr<grpc::Channel> OpenChannel(const Address& address, Seconds connect_timeout) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  if (address.local) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Pings notice a dead server, and keep routers from dropping a long, quiet call.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 30'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Connection retries, so gRPC need not keep a copy of what was sent.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A restarted server is found at once, and a new Pool inherits no other's back-off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  // Despite its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                   static_cast<int>(std::clamp(connect_timeout.count(), 0.1, 3600.0) * 1000));
  if (address.tls == nullptr) {
    return grpc::CreateCustomChannel(address.target, grpc::InsecureChannelCredentials(), arguments);
  }
  const Credentials& tls = *address.tls;
  if (!tls.server_name.empty()) arguments.SetSslTargetNameOverride(tls.server_name);
  return grpc::CreateCustomChannel(
      address.target, grpc::SslCredentials({tls.authority, tls.key, tls.certificate}), arguments);
}

// Gives a ClientContext the identity, deadline and stop request of an Attempt, while this lives.
class Binding {
 public:
  Binding(const Attempt& attempt, const Headers& headers, grpc::ClientContext* context)
      : call_(attempt.call) {
    for (const auto& [name, value] : headers) context->AddMetadata(name, value);
    if (attempt.session != nullptr) {
      context->AddMetadata("authorization", attempt.session->authorization());
    }
    if (call_.deadline()) {
      context->set_deadline(std::chrono::time_point_cast<std::chrono::system_clock::duration>(
          std::chrono::system_clock::now() + (*call_.deadline() - Clock::now())));
    }
    if (call_.stop().stop_possible()) on_stop_.emplace(call_.stop(), Canceller{context});
  }

  absl::Status Outcome(const grpc::Status& status) const {
    if (status.ok()) return absl::OkStatus();
    if (status.error_code() == grpc::DEADLINE_EXCEEDED && call_.deadline()) return call_.TimedOut();
    if (status.error_code() == grpc::CANCELLED) RETURN_IF_ERROR(call_.Check());
    return FromGrpcStatus(status);
  }

 private:
  struct Canceller {
    grpc::ClientContext* context;
    void operator()() const { context->TryCancel(); }
  };

  const Call& call_;
  std::optional<std::stop_callback<Canceller>> on_stop_;
};

// A service's stub, with what each call to it carries.
template <typename Stub>
struct Service {
  Service(const std::shared_ptr<grpc::Channel>& channel, const Headers& headers)
      : stub(channel), headers(headers) {}
  Stub stub;
  const Headers& headers;
};

template <typename Stub, typename Request, typename Response>
absl::Status Unary(Service<Stub>& service,
                   grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                   const Attempt& attempt, const Request& request, Response* response) {
  grpc::ClientContext context;
  const Binding binding(attempt, service.headers, &context);
  return binding.Outcome((service.stub.*method)(&context, request, response));
}

// A call that its caller can walk away from. gRPC ends no call, even a cancelled one, while its
// bytes are stuck in a full socket, so a stalled link would otherwise defeat deadlines and Ctrl-C.
template <typename Stream, typename Response>
struct AsyncCall {
  struct Abandon {
    void operator()(AsyncCall* raw) const {
      std::unique_ptr<AsyncCall> call(raw);
      call->context.TryCancel();
      call->queue.Shutdown();
      if (call->Drain(Moment())) return;
      std::thread([call = std::move(call)] {
        call->Drain(gpr_inf_future(GPR_CLOCK_MONOTONIC));
      }).detach();
    }
  };
  using Owner = std::unique_ptr<AsyncCall, Abandon>;

  struct Event {
    void* tag = nullptr;
    bool ok = false;
  };

  static gpr_timespec Moment() {
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                        gpr_time_from_millis(Call::kCheckInterval.count(), GPR_TIMESPAN));
  }

  absl::StatusOr<Event> Next(const Call& call) {
    Event event;
    do {
      RETURN_IF_ERROR(call.Check());
    } while (queue.AsyncNext(&event.tag, &event.ok, Moment()) != grpc::CompletionQueue::GOT_EVENT);
    return event;
  }

  // True once no operation is pending.
  bool Drain(gpr_timespec until) {
    for (Event event;;) {
      const auto outcome = queue.AsyncNext(&event.tag, &event.ok, until);
      if (outcome != grpc::CompletionQueue::GOT_EVENT)
        return outcome == grpc::CompletionQueue::SHUTDOWN;
    }
  }

  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  std::unique_ptr<Stream> stream;
  Response response;
  grpc::Status status;
};

// Unary, for a request that may fill the socket.
template <typename Stub, typename Request, typename Response>
absl::Status LargeUnary(Service<Stub>& service,
                        std::unique_ptr<grpc::ClientAsyncResponseReader<Response>> (Stub::*method)(
                            grpc::ClientContext*, const Request&, grpc::CompletionQueue*),
                        const Attempt& attempt, const Request& request, Response* response) {
  using Rpc = AsyncCall<grpc::ClientAsyncResponseReader<Response>, Response>;
  const typename Rpc::Owner rpc(new Rpc);
  const Binding binding(attempt, service.headers, &rpc->context);
  rpc->stream = (service.stub.*method)(&rpc->context, request, &rpc->queue);
  rpc->stream->Finish(&rpc->response, &rpc->status, &rpc->status);
  RETURN_IF_ERROR(rpc->Next(attempt.call).status());
  *response = std::move(rpc->response);
  return binding.Outcome(rpc->status);
}

template <typename Stub, typename Method, typename Request, typename Response>
absl::Status WriteStream(Service<Stub>& service, Method method, const Attempt& attempt,
                         absl::FunctionRef<absl::StatusOr<bool>(Request*)> next,
                         Response* response) {
  using Rpc = AsyncCall<grpc::ClientAsyncWriter<Request>, Response>;
  const typename Rpc::Owner rpc(new Rpc);
  const Binding binding(attempt, service.headers, &rpc->context);
  void* const tag = rpc.get();
  rpc->stream = (service.stub.*method)(&rpc->context, &rpc->response, &rpc->queue, tag);
  for (bool more = true;;) {
    // An operation that fails means that the call has ended, and its status says why.
    ASSIGN_OR_RETURN(const typename Rpc::Event event, rpc->Next(attempt.call));
    if (!event.ok || !more) break;
    Request part;
    ASSIGN_OR_RETURN(more, next(&part));
    more ? rpc->stream->Write(part, tag) : rpc->stream->WritesDone(tag);
  }
  rpc->stream->Finish(&rpc->status, tag);
  RETURN_IF_ERROR(rpc->Next(attempt.call).status());
  *response = std::move(rpc->response);
  return binding.Outcome(rpc->status);
}

bool MayFillSocket(const google::protobuf::Message& request) {
  return request.ByteSizeLong() > size_t{16} << 10;
}

// These have the wire form of grpc.health.v1's messages, which a program may define itself.
using HealthQuestion = google::protobuf::StringValue;
using HealthAnswer = google::protobuf::Int32Value;

using Detached = v1::DetachedJobService::Stub;
using Devices = v1::DeviceService::Stub;
using Jobs = v1::JobService::Stub;
using Leases = v1::LeaseService::Stub;
using Models = v1::ModelService::Stub;
using Statuses = v1::StatusService::Stub;
using Tensors = v1::TensorService::Stub;

}  // namespace

struct Channel::Stubs {
  explicit Stubs(std::shared_ptr<grpc::Channel> opened) : channel(std::move(opened)) {}

  const std::shared_ptr<grpc::Channel> channel;
  Headers headers;
  Service<Detached> detached{channel, headers};
  Service<Devices> devices{channel, headers};
  Service<Jobs> jobs{channel, headers};
  Service<Leases> leases{channel, headers};
  Service<Models> models{channel, headers};
  Service<Statuses> status{channel, headers};
  Service<Tensors> tensors{channel, headers};
  grpc::TemplatedGenericStub<HealthQuestion, HealthAnswer> health{channel};
};

Channel::Channel(const Address& address, std::optional<int32_t> task, Seconds connect_timeout)
    : stubs_(std::make_unique<Stubs>(OpenChannel(address, connect_timeout))) {
  if (address.tls != nullptr && !address.tls->token.empty()) {
    stubs_->headers.emplace_back("authorization", "Bearer " + address.tls->token);
  }
  if (task.has_value()) stubs_->headers.emplace_back("gpuyard-task", std::to_string(*task));
}

Channel::~Channel() = default;

absl::Status Channel::Send(const Attempt& attempt, const v1::GetServerRequest& request,
                           v1::GetServerResponse* response) {
  return Unary(stubs_->devices, &Devices::GetServer, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListDevicesRequest& request,
                           v1::ListDevicesResponse* response) {
  return Unary(stubs_->devices, &Devices::ListDevices, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::RunRequest& request,
                           v1::RunResponse* response) {
  return MayFillSocket(request)
             ? LargeUnary(stubs_->jobs, &Jobs::AsyncRun, attempt, request, response)
             : Unary(stubs_->jobs, &Jobs::Run, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::PlanRequest& request,
                           v1::PlanResponse* response) {
  return MayFillSocket(request)
             ? LargeUnary(stubs_->jobs, &Jobs::AsyncPlan, attempt, request, response)
             : Unary(stubs_->jobs, &Jobs::Plan, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::PrepareRequest& request,
                           v1::PrepareResponse* response) {
  return MayFillSocket(request)
             ? LargeUnary(stubs_->jobs, &Jobs::AsyncPrepare, attempt, request, response)
             : Unary(stubs_->jobs, &Jobs::Prepare, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::GetTensorRequest& request,
                           v1::GetTensorResponse* response) {
  return Unary(stubs_->tensors, &Tensors::GetTensor, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListTensorsRequest& request,
                           v1::ListTensorsResponse* response) {
  return Unary(stubs_->tensors, &Tensors::ListTensors, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::RenewTensorsRequest& request,
                           v1::RenewTensorsResponse* response) {
  return Unary(stubs_->tensors, &Tensors::RenewTensors, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::FreeTensorsRequest& request,
                           v1::FreeTensorsResponse* response) {
  return Unary(stubs_->tensors, &Tensors::FreeTensors, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListJobsRequest& request,
                           v1::ListJobsResponse* response) {
  return Unary(stubs_->status, &Statuses::ListJobs, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListUsageRequest& request,
                           v1::ListUsageResponse* response) {
  return Unary(stubs_->status, &Statuses::ListUsage, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::DiagnoseRequest& request,
                           v1::DiagnoseResponse* response) {
  return Unary(stubs_->status, &Statuses::Diagnose, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::RenewLeaseRequest& request,
                           v1::RenewLeaseResponse* response) {
  return Unary(stubs_->leases, &Leases::RenewLease, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ReleaseLeaseRequest& request,
                           v1::ReleaseLeaseResponse* response) {
  return Unary(stubs_->leases, &Leases::ReleaseLease, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListLeasesRequest& request,
                           v1::ListLeasesResponse* response) {
  return Unary(stubs_->leases, &Leases::ListLeases, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::DrainDeviceRequest& request,
                           v1::DrainDeviceResponse* response) {
  return Unary(stubs_->leases, &Leases::DrainDevice, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::UndrainDeviceRequest& request,
                           v1::UndrainDeviceResponse* response) {
  return Unary(stubs_->leases, &Leases::UndrainDevice, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListModelsRequest& request,
                           v1::ListModelsResponse* response) {
  return Unary(stubs_->models, &Models::ListModels, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::UpdateModelRequest& request,
                           v1::UpdateModelResponse* response) {
  return Unary(stubs_->models, &Models::UpdateModel, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::UnloadModelsRequest& request,
                           v1::UnloadModelsResponse* response) {
  return Unary(stubs_->models, &Models::UnloadModels, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::GetJobRequest& request,
                           v1::GetJobResponse* response) {
  return Unary(stubs_->detached, &Detached::GetJob, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::CancelJobRequest& request,
                           v1::CancelJobResponse* response) {
  return Unary(stubs_->detached, &Detached::CancelJob, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::DeleteJobRequest& request,
                           v1::DeleteJobResponse* response) {
  return Unary(stubs_->detached, &Detached::DeleteJob, attempt, request, response);
}

absl::StatusOr<bool> Channel::IsServing(const Attempt& attempt, const char* service) {
  constexpr int kServing = 1;
  using Rpc = AsyncCall<grpc::ClientAsyncResponseReader<HealthAnswer>, HealthAnswer>;
  const Rpc::Owner rpc(new Rpc);
  const Binding binding(attempt, {}, &rpc->context);
  HealthQuestion question;
  question.set_value(service);
  rpc->stream = stubs_->health.PrepareUnaryCall(&rpc->context, "/grpc.health.v1.Health/Check",
                                                question, &rpc->queue);
  rpc->stream->StartCall();
  rpc->stream->Finish(&rpc->response, &rpc->status, &rpc->status);
  RETURN_IF_ERROR(rpc->Next(attempt.call).status());
  RETURN_IF_ERROR(binding.Outcome(rpc->status));
  return rpc->response.value() == kServing;
}

absl::Status Channel::GetJobResult(
    const Attempt& attempt, const v1::GetJobResultRequest& request,
    absl::FunctionRef<absl::Status(v1::GetJobResultResponse&)> receive) {
  grpc::ClientContext context;
  const Binding binding(attempt, stubs_->headers, &context);
  const auto stream = stubs_->detached.stub.GetJobResult(&context, request);
  for (v1::GetJobResultResponse response; stream->Read(&response);) {
    RETURN_IF_ERROR(receive(response));
  }
  return binding.Outcome(stream->Finish());
}

absl::Status Channel::SubmitJob(const Attempt& attempt,
                                absl::FunctionRef<absl::StatusOr<bool>(v1::SubmitJobRequest*)> next,
                                v1::SubmitJobResponse* response) {
  return WriteStream(stubs_->detached, &Detached::AsyncSubmitJob, attempt, next, response);
}

absl::Status Channel::UploadModel(
    const Attempt& attempt, absl::FunctionRef<absl::StatusOr<bool>(v1::UploadModelRequest*)> next,
    v1::UploadModelResponse* response) {
  return WriteStream(stubs_->models, &Models::AsyncUploadModel, attempt, next, response);
}

absl::Status Channel::AcquireLease(const Attempt& attempt, const v1::AcquireLeaseRequest& request,
                                   absl::FunctionRef<void(const v1::Lease&)> receive) {
  grpc::ClientContext context;
  const Binding binding(attempt, stubs_->headers, &context);
  const auto stream = stubs_->leases.stub.AcquireLease(&context, request);
  for (v1::AcquireLeaseResponse response; stream->Read(&response);) receive(response.lease());
  const grpc::Status status = stream->Finish();
  // The server's account of a wait that ran out says more than that of the call's own deadline.
  return status.error_details().empty() ? binding.Outcome(status) : FromGrpcStatus(status);
}

absl::Status Channel::WatchDevices(
    const Attempt& attempt, const v1::WatchDevicesRequest& request,
    absl::FunctionRef<bool(const v1::WatchDevicesResponse&)> receive) {
  grpc::ClientContext context;
  const Binding binding(attempt, stubs_->headers, &context);
  const auto stream = stubs_->devices.stub.WatchDevices(&context, request);
  v1::WatchDevicesResponse response;
  // Dropping the context cancels the call.
  while (stream->Read(&response)) {
    if (!receive(response)) return absl::OkStatus();
  }
  RETURN_IF_ERROR(binding.Outcome(stream->Finish()));
  return absl::UnavailableError("the server ended the watch");
}

absl::Status Channel::RunStream(const Attempt& attempt, const v1::RunStreamRequest& first,
                                absl::FunctionRef<bool(v1::RunStreamRequest*)> next,
                                absl::FunctionRef<absl::Status(v1::RunStreamResponse&)> receive) {
  using Rpc = AsyncCall<grpc::ClientAsyncReaderWriter<v1::RunStreamRequest, v1::RunStreamResponse>,
                        v1::RunStreamResponse>;
  const Rpc::Owner rpc(new Rpc);
  const Binding binding(attempt, stubs_->headers, &rpc->context);
  rpc->stream = stubs_->jobs.stub.PrepareAsyncRunStream(&rpc->context, &rpc->queue);
  // The addresses of these are the tags of the operations.
  static char started, wrote, closed, received, finished;
  rpc->stream->StartCall(&started);
  v1::RunStreamRequest request;
  // Reads and writes overlap, since a job that waits reports progress while its upload is held.
  for (bool reading = true;;) {
    ASSIGN_OR_RETURN(const Rpc::Event event, rpc->Next(attempt.call));
    if (event.tag == &finished) return binding.Outcome(rpc->status);
    if (event.tag == &started) {
      if (event.ok) rpc->stream->Write(first, &wrote);
      rpc->stream->Read(&rpc->response, &received);
    } else if (event.tag == &wrote && event.ok && reading) {
      next(&request) ? rpc->stream->Write(request, &wrote) : rpc->stream->WritesDone(&closed);
    } else if (event.tag == &received && event.ok) {
      RETURN_IF_ERROR(receive(rpc->response));
      rpc->stream->Read(&rpc->response, &received);
    } else if (event.tag == &received) {
      reading = false;
      rpc->stream->Finish(&rpc->status, &finished);
    }
  }
}

}  // namespace gpuyard::internal
