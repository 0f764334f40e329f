// The gRPC services. Only the files that include this one pay for compiling gRPC's headers.
#pragma once

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <memory>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "gpuyard/v1/services.grpc.pb.h"
#include "proto/grpc_status.h"
#include "server/api/parts.h"
#include "server/service/paging.h"

namespace gpuyard::server {

std::unique_ptr<grpc::Service> MakeCommandService(const Parts& parts);
std::unique_ptr<grpc::Service> MakeDetachedJobService(const Parts& parts);
std::unique_ptr<grpc::Service> MakeDeviceService(const Parts& parts);
std::unique_ptr<grpc::Service> MakeInferenceService(const Parts& parts);
std::unique_ptr<grpc::Service> MakeHistoryService(const Parts& parts);
std::unique_ptr<grpc::Service> MakeJobService(const Parts& parts);
std::unique_ptr<grpc::Service> MakeLeaseService(const Parts& parts);
std::unique_ptr<grpc::Service> MakeModelService(const Parts& parts);
std::unique_ptr<grpc::Service> MakeStatusService(const Parts& parts);
std::unique_ptr<grpc::Service> MakeTensorService(const Parts& parts);

grpc::ServerBidiReactor<v1::RunStreamRequest, v1::RunStreamResponse>* StartRunStream(
    const Parts& parts, grpc::CallbackServerContext& context);

grpc::ServerWriteReactor<v1::GetJobResultResponse>* StartResultStream(
    const Parts& parts, grpc::CallbackServerContext& context,
    const v1::GetJobResultRequest& request);

// Empty if the call has no such header.
std::string_view HeaderOf(const grpc::CallbackServerContext& context, const char* name);
// The options of a job that is run by this call.
absl::StatusOr<SubmitOptions> ReadSubmitOptions(const grpc::CallbackServerContext& context,
                                                const v1::RunRequest& message,
                                                const JobRequest& request);

// Fails unless the caller has at least that role. Every call goes through here.
absl::StatusOr<Caller> IdentifyCaller(const Parts& parts,
                                      const grpc::CallbackServerContext& context, Role needed);

// For a call that makes something which its caller will own. `action` is such as "lease GPUs".
absl::StatusOr<Caller> IdentifyOwner(const Parts& parts, const grpc::CallbackServerContext& context,
                                     Identity needed, std::string_view action);

// Begins a call with `begin(caller, done)`, which runs as one of the loop's actions.
inline grpc::ServerUnaryReactor* BeginOnLoop(
    const Parts& parts, grpc::CallbackServerContext* context, Role needed,
    std::function<void(const Caller&, const Done&)> begin) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  parts.loop.Post(
      [reactor, begin = std::move(begin), caller = IdentifyCaller(parts, *context, needed)] {
        const Done done = [reactor](const absl::Status& status) {
          reactor->Finish(ToGrpcStatus(status));
        };
        caller.ok() ? begin(*caller, done) : done(caller.status());
      });
  return reactor;
}

// The same, for a call that ends within that action.
inline grpc::ServerUnaryReactor* AnswerOnLoop(const Parts& parts,
                                              grpc::CallbackServerContext* context, Role needed,
                                              std::function<absl::Status(const Caller&)> answer) {
  return BeginOnLoop(parts, context, needed,
                     [answer = std::move(answer)](const Caller& caller, const Done& done) {
                       done(answer(caller));
                     });
}

}  // namespace gpuyard::server
