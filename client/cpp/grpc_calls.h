// Makes gRPC calls of each shape, within the limits of an Attempt. Only channel.cc includes this.
#pragma once

#include <absl/strings/str_cat.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/async_unary_call.h>

#include <algorithm>
#include <optional>
#include <thread>
#include <vector>

#include "client/cpp/channel.h"
#include "client/cpp/guest_key.h"
#include "client/cpp/local_session.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "proto/grpc_status.h"

namespace gpuyard::internal {

using Headers = std::vector<std::pair<std::string, std::string>>;

inline std::shared_ptr<grpc::Channel> OpenChannel(const Address& address, Seconds connect_timeout) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  if (address.local) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Pings notice a dead server, and keep routers from dropping a long, quiet call.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 30'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Connection retries, so gRPC need not keep a copy of what was sent.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // Nothing here needs a limit on messages or gRPC's own statistics, and each call pays for them.
  arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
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
    if (attempt.guest != nullptr) context->AddMetadata(attempt.guest->header, attempt.guest->value);
    if (call_.as_viewer()) context->AddMetadata("gpuyard-role", "viewer");
    if (!attempt.lease_owner.empty()) {
      context->AddMetadata("gpuyard-lease-owner", std::string(attempt.lease_owner));
    }
    if (attempt.job_timeout) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(*attempt.job_timeout);
      context->AddMetadata("gpuyard-timeout-ms",
                           std::to_string(std::max<int64_t>(left.count(), 1)));
    }
    if (call_.deadline()) {
      context->set_deadline(std::chrono::time_point_cast<std::chrono::system_clock::duration>(
          std::chrono::system_clock::now() + (*call_.deadline() - Clock::now())));
    }
    if (call_.stop().stop_possible()) on_stop_.emplace(call_.stop(), Canceller{context});
  }

  absl::Status Outcome(const grpc::Status& status) const {
    if (status.ok()) return absl::OkStatus();
    // One with details is the server's own, such as for a wait that ran out.
    if (status.error_code() == grpc::DEADLINE_EXCEEDED && status.error_details().empty() &&
        call_.deadline()) {
      return call_.TimedOut();
    }
    if (status.error_code() == grpc::CANCELLED) RETURN_IF_ERROR(call_.Check());
    absl::Status error = FromGrpcStatus(status);
    if (ErrorReason(error) != "JOB_TIMED_OUT") return error;
    return MakeError(error.code(), "TIMEOUT",
                     absl::StrCat(call_.TimedOut().message(), ": ", error.message()),
                     ErrorFields(error));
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

// A call that its caller can walk away from. gRPC ends no call, even a cancelled one, while its
// bytes are stuck in a full socket, so a stalled link would otherwise defeat deadlines and Ctrl-C.
// Even a small call can be stuck, behind the bytes of others.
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

template <typename Stub, typename Request, typename Response>
absl::Status Unary(Service<Stub>& service,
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

// Gives `receive` each message until it returns false or fails. `ended` is the outcome if the
// server ends the stream with no error.
template <typename Response, typename Stub, typename Method, typename Request, typename Receive>
absl::Status ReadStream(Service<Stub>& service, Method method, const Attempt& attempt,
                        const Request& request, const Receive& receive,
                        absl::Status ended = absl::OkStatus()) {
  using Rpc = AsyncCall<grpc::ClientAsyncReader<Response>, Response>;
  const typename Rpc::Owner rpc(new Rpc);
  const Binding binding(attempt, service.headers, &rpc->context);
  void* const tag = rpc.get();
  rpc->stream = (service.stub.*method)(&rpc->context, request, &rpc->queue, tag);
  for (bool started = false;; started = true) {
    ASSIGN_OR_RETURN(const typename Rpc::Event event, rpc->Next(attempt.call));
    if (!event.ok) break;
    if (started) {
      ASSIGN_OR_RETURN(const bool more, absl::StatusOr<bool>(receive(rpc->response)));
      if (!more) return absl::OkStatus();
    }
    rpc->stream->Read(&rpc->response, tag);
  }
  rpc->stream->Finish(&rpc->status, tag);
  RETURN_IF_ERROR(rpc->Next(attempt.call).status());
  RETURN_IF_ERROR(binding.Outcome(rpc->status));
  return ended;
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

}  // namespace gpuyard::internal
