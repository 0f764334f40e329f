// The gRPC services. Only the files that include this one pay for compiling gRPC's headers.
#pragma once

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <memory>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "gpuyard/v1/services.grpc.pb.h"
#include "proto/grpc_status.h"
#include "server/rpc/core.h"

namespace gpuyard::server {

std::unique_ptr<grpc::Service> MakeDetachedJobService(Core& core);
std::unique_ptr<grpc::Service> MakeDeviceService(Core& core);
std::unique_ptr<grpc::Service> MakeJobService(Core& core);
std::unique_ptr<grpc::Service> MakeLeaseService(Core& core);
std::unique_ptr<grpc::Service> MakeModelService(Core& core);
std::unique_ptr<grpc::Service> MakeStatusService(Core& core);
std::unique_ptr<grpc::Service> MakeTensorService(Core& core);

grpc::ServerBidiReactor<v1::RunStreamRequest, v1::RunStreamResponse>* StartRunStream(
    Core& core, grpc::CallbackServerContext& context);

grpc::ServerReadReactor<v1::SubmitJobRequest>* StartSubmission(Core& core,
                                                               grpc::CallbackServerContext& context,
                                                               v1::SubmitJobResponse& response);

// Fails unless the caller has at least that role. Every call goes through here.
absl::StatusOr<Caller> IdentifyCaller(Core& core, const grpc::CallbackServerContext& context,
                                      Role needed);

// For a call that makes something which its caller will own. `action` is such as "lease GPUs".
absl::StatusOr<Caller> IdentifyOwner(Core& core, const grpc::CallbackServerContext& context,
                                     Identity needed, std::string_view action);

using Done = std::function<void(const absl::Status&)>;

// Begins a call with `begin(caller, done)`, which runs as one of the loop's actions.
inline grpc::ServerUnaryReactor* BeginOnLoop(
    Core& core, grpc::CallbackServerContext* context, Role needed,
    std::function<void(const Caller&, const Done&)> begin) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  core.loop->Post(
      [reactor, begin = std::move(begin), caller = IdentifyCaller(core, *context, needed)] {
        const Done done = [reactor](const absl::Status& status) {
          reactor->Finish(ToGrpcStatus(status));
        };
        caller.ok() ? begin(*caller, done) : done(caller.status());
      });
  return reactor;
}

// The same, for a call that ends within that action.
inline grpc::ServerUnaryReactor* AnswerOnLoop(Core& core, grpc::CallbackServerContext* context,
                                              Role needed,
                                              std::function<absl::Status(const Caller&)> answer) {
  return BeginOnLoop(core, context, needed,
                     [answer = std::move(answer)](const Caller& caller, const Done& done) {
                       done(answer(caller));
                     });
}

inline absl::StatusOr<size_t> ReadPageSize(int32_t requested) {
  constexpr int32_t kLargest = 1000;
  if (requested < 0) return InvalidArgument("INVALID_REQUEST", "page_size must not be negative");
  return requested == 0 ? kLargest : std::min(requested, kLargest);
}

// Moves the part of a list that a request asks for into `page`. A token is a place in the list.
template <typename Request, typename Item, typename Response>
absl::Status WritePage(const Request& request, std::vector<Item> list,
                       google::protobuf::RepeatedPtrField<Item>& page, Response& response) {
  ASSIGN_OR_RETURN(const size_t page_size, ReadPageSize(request.page_size()));
  uint32_t first = 0;
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &first)) {
    return InvalidArgument("INVALID_REQUEST", "page_token did not come from this list");
  }
  const size_t end = std::min(first + page_size, list.size());
  for (size_t i = first; i < end; ++i) page.Add(std::move(list[i]));
  if (end < list.size()) response.set_next_page_token(absl::StrCat(end));
  return absl::OkStatus();
}

}  // namespace gpuyard::server
