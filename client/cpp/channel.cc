#include "client/cpp/channel.h"

#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <optional>

#include "client/cpp/local_session.h"
#include "common/status_macros.h"
#include "gpuyard/v1/services.grpc.pb.h"
#include "proto/grpc_status.h"

namespace gpuyard::internal {
namespace {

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
  return grpc::CreateCustomChannel(address.target, grpc::InsecureChannelCredentials(), arguments);
}

// A ClientContext that follows an Attempt.
class Context {
 public:
  explicit Context(const Attempt& attempt) : call_(attempt.call) {
    if (attempt.session != nullptr) {
      context_.AddMetadata("authorization", attempt.session->authorization());
    }
    if (call_.deadline()) {
      context_.set_deadline(std::chrono::time_point_cast<std::chrono::system_clock::duration>(
          std::chrono::system_clock::now() + (*call_.deadline() - Clock::now())));
    }
    if (call_.stop().stop_possible()) on_stop_.emplace(call_.stop(), Canceller{&context_});
  }

  grpc::ClientContext* get() { return &context_; }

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
  grpc::ClientContext context_;
  std::optional<std::stop_callback<Canceller>> on_stop_;
};

template <typename Stub, typename Request, typename Response>
absl::Status Unary(Stub& stub,
                   grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                   const Attempt& attempt, const Request& request, Response* response) {
  Context context(attempt);
  return context.Outcome((stub.*method)(context.get(), request, response));
}

// Reads and writes at once on one thread: a job that waits reports progress while its upload is
// held back.
class JobStream {
 public:
  JobStream(v1::JobService::Stub& stub, const Attempt& attempt)
      : context_(attempt), stream_(stub.PrepareAsyncRunStream(context_.get(), &queue_)) {}

  // Operations may be pending if a callback threw.
  ~JobStream() {
    context_.get()->TryCancel();
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  absl::Status Run(const v1::RunStreamRequest& first,
                   absl::FunctionRef<bool(v1::RunStreamRequest*)> next,
                   absl::FunctionRef<absl::Status(v1::RunStreamResponse&)> receive) {
    absl::Status refusal;
    stream_->StartCall(&started_);
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok) && tag != &status_;) {
      if (tag == &started_) {
        if (ok) stream_->Write(first, &request_);
        stream_->Read(&response_, &response_);
      } else if (tag == &request_ && ok && !finishing_) {
        if (next(&request_)) {
          stream_->Write(request_, &request_);
        } else {
          stream_->WritesDone(&writes_done_);
        }
      } else if (tag == &response_) {
        if (ok) refusal = receive(response_);
        if (ok && refusal.ok()) {
          stream_->Read(&response_, &response_);
          continue;
        }
        if (!refusal.ok()) context_.get()->TryCancel();
        finishing_ = true;
        stream_->Finish(&status_, &status_);
      }
    }
    return refusal.ok() ? context_.Outcome(status_) : refusal;
  }

 private:
  grpc::CompletionQueue queue_;
  Context context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::RunStreamRequest, v1::RunStreamResponse>>
      stream_;
  bool finishing_ = false;
  // The address of each of these is the tag of its operation.
  char started_ = 0;
  char writes_done_ = 0;
  v1::RunStreamRequest request_;
  v1::RunStreamResponse response_;
  grpc::Status status_;
};

using Devices = v1::DeviceService::Stub;
using Jobs = v1::JobService::Stub;
using Tensors = v1::TensorService::Stub;

}  // namespace

struct Channel::Stubs {
  explicit Stubs(const std::shared_ptr<grpc::Channel>& channel)
      : devices(channel), jobs(channel), tensors(channel) {}

  Devices devices;
  Jobs jobs;
  Tensors tensors;
};

Channel::Channel(const Address& address, Seconds connect_timeout)
    : stubs_(std::make_unique<Stubs>(OpenChannel(address, connect_timeout))) {}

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
  return Unary(stubs_->jobs, &Jobs::Run, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::PlanRequest& request,
                           v1::PlanResponse* response) {
  return Unary(stubs_->jobs, &Jobs::Plan, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::PrepareRequest& request,
                           v1::PrepareResponse* response) {
  return Unary(stubs_->jobs, &Jobs::Prepare, attempt, request, response);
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

absl::Status Channel::WatchDevices(
    const Attempt& attempt, const v1::WatchDevicesRequest& request,
    absl::FunctionRef<bool(const v1::WatchDevicesResponse&)> receive) {
  Context context(attempt);
  const auto stream = stubs_->devices.WatchDevices(context.get(), request);
  v1::WatchDevicesResponse response;
  // Dropping the context cancels the call.
  while (stream->Read(&response)) {
    if (!receive(response)) return absl::OkStatus();
  }
  RETURN_IF_ERROR(context.Outcome(stream->Finish()));
  return absl::UnavailableError("the server ended the watch");
}

absl::Status Channel::RunStream(const Attempt& attempt, const v1::RunStreamRequest& first,
                                absl::FunctionRef<bool(v1::RunStreamRequest*)> next,
                                absl::FunctionRef<absl::Status(v1::RunStreamResponse&)> receive) {
  return JobStream(stubs_->jobs, attempt).Run(first, next, receive);
}

}  // namespace gpuyard::internal
