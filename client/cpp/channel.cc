#include "client/cpp/channel.h"

#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/generic/generic_stub.h>

#include "client/cpp/grpc_calls.h"
#include "common/status_macros.h"
#include "gpuyard/v1/services.grpc.pb.h"

namespace gpuyard::internal {
namespace {

// These have the wire form of grpc.health.v1's messages, which a program may define itself.
using HealthQuestion = google::protobuf::StringValue;
using HealthAnswer = google::protobuf::Int32Value;

using Commands = v1::CommandService::Stub;
using Detached = v1::DetachedJobService::Stub;
using Devices = v1::DeviceService::Stub;
using History = v1::HistoryService::Stub;
using Jobs = v1::JobService::Stub;
using Leases = v1::LeaseService::Stub;
using Models = v1::ModelService::Stub;
using Statuses = v1::StatusService::Stub;
using Tensors = v1::TensorService::Stub;

}  // namespace

struct Link {
  explicit Link(std::shared_ptr<grpc::Channel> opened) : channel(std::move(opened)) {}

  const std::shared_ptr<grpc::Channel> channel;
  Headers headers;
  Service<Commands> commands{channel, headers};
  Service<Detached> detached{channel, headers};
  Service<Devices> devices{channel, headers};
  Service<History> history{channel, headers};
  Service<Jobs> jobs{channel, headers};
  Service<Leases> leases{channel, headers};
  Service<Models> models{channel, headers};
  Service<Statuses> status{channel, headers};
  Service<Tensors> tensors{channel, headers};
  grpc::TemplatedGenericStub<HealthQuestion, HealthAnswer> health{channel};
};

std::shared_ptr<Link> Channel::NewLink() const {
  auto link = std::make_shared<Link>(OpenChannel(address(), connect_timeout_));
  if (address_.tls != nullptr && !address_.tls->token.empty()) {
    link->headers.emplace_back("authorization", "Bearer " + address_.tls->token);
  }
  if (task_.has_value()) link->headers.emplace_back("gpuyard-task", std::to_string(*task_));
  return link;
}

bool Channel::IsConnected(const Link& link) {
  return link.channel->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY;
}

absl::Status Channel::Send(const Attempt& attempt, const v1::GetServerRequest& request,
                           v1::GetServerResponse* response) {
  return Unary(attempt.link.devices, &Devices::AsyncGetServer, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListDevicesRequest& request,
                           v1::ListDevicesResponse* response) {
  return Unary(attempt.link.devices, &Devices::AsyncListDevices, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::RunRequest& request,
                           v1::RunResponse* response) {
  if (attempt.call.is_bounded()) {
    return Unary(attempt.link.jobs, &Jobs::AsyncRun, attempt, request, response);
  }
  // Nobody walks away from this one, and a blocking call costs a tiny job the least.
  grpc::ClientContext context;
  const Binding binding(attempt, attempt.link.headers, &context);
  return binding.Outcome(attempt.link.jobs.stub.Run(&context, request, response));
}

absl::Status Channel::Send(const Attempt& attempt, const v1::PlanRequest& request,
                           v1::PlanResponse* response) {
  return Unary(attempt.link.jobs, &Jobs::AsyncPlan, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::PrepareRequest& request,
                           v1::PrepareResponse* response) {
  return Unary(attempt.link.jobs, &Jobs::AsyncPrepare, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::GetTensorRequest& request,
                           v1::GetTensorResponse* response) {
  return Unary(attempt.link.tensors, &Tensors::AsyncGetTensor, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListTensorsRequest& request,
                           v1::ListTensorsResponse* response) {
  return Unary(attempt.link.tensors, &Tensors::AsyncListTensors, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::RenewTensorsRequest& request,
                           v1::RenewTensorsResponse* response) {
  return Unary(attempt.link.tensors, &Tensors::AsyncRenewTensors, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::FreeTensorsRequest& request,
                           v1::FreeTensorsResponse* response) {
  return Unary(attempt.link.tensors, &Tensors::AsyncFreeTensors, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListJobsRequest& request,
                           v1::ListJobsResponse* response) {
  return Unary(attempt.link.status, &Statuses::AsyncListJobs, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListUsageRequest& request,
                           v1::ListUsageResponse* response) {
  return Unary(attempt.link.status, &Statuses::AsyncListUsage, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::DiagnoseRequest& request,
                           v1::DiagnoseResponse* response) {
  return Unary(attempt.link.status, &Statuses::AsyncDiagnose, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListDeviceHistoryRequest& request,
                           v1::ListDeviceHistoryResponse* response) {
  return Unary(attempt.link.history, &History::AsyncListDeviceHistory, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::GetJobReportRequest& request,
                           v1::GetJobReportResponse* response) {
  return Unary(attempt.link.history, &History::AsyncGetJobReport, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::GetGpuNumbersRequest& request,
                           v1::GetGpuNumbersResponse* response) {
  return Unary(attempt.link.status, &Statuses::AsyncGetGpuNumbers, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::RenewLeaseRequest& request,
                           v1::RenewLeaseResponse* response) {
  return Unary(attempt.link.leases, &Leases::AsyncRenewLease, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ReleaseLeaseRequest& request,
                           v1::ReleaseLeaseResponse* response) {
  return Unary(attempt.link.leases, &Leases::AsyncReleaseLease, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListLeasesRequest& request,
                           v1::ListLeasesResponse* response) {
  return Unary(attempt.link.leases, &Leases::AsyncListLeases, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::CreateBookingRequest& request,
                           v1::CreateBookingResponse* response) {
  return Unary(attempt.link.leases, &Leases::AsyncCreateBooking, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::GetLimitsRequest& request,
                           v1::GetLimitsResponse* response) {
  return Unary(attempt.link.leases, &Leases::AsyncGetLimits, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::GetHoldingsRequest& request,
                           v1::GetHoldingsResponse* response) {
  return Unary(attempt.link.leases, &Leases::AsyncGetHoldings, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::DrainDeviceRequest& request,
                           v1::DrainDeviceResponse* response) {
  return Unary(attempt.link.leases, &Leases::AsyncDrainDevice, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::UndrainDeviceRequest& request,
                           v1::UndrainDeviceResponse* response) {
  return Unary(attempt.link.leases, &Leases::AsyncUndrainDevice, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListModelsRequest& request,
                           v1::ListModelsResponse* response) {
  return Unary(attempt.link.models, &Models::AsyncListModels, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::UpdateModelRequest& request,
                           v1::UpdateModelResponse* response) {
  return Unary(attempt.link.models, &Models::AsyncUpdateModel, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::PublishModelRequest& request,
                           v1::PublishModelResponse* response) {
  return Unary(attempt.link.models, &Models::AsyncPublishModel, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::GetNamedModelRequest& request,
                           v1::GetNamedModelResponse* response) {
  return Unary(attempt.link.models, &Models::AsyncGetNamedModel, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListNamedModelsRequest& request,
                           v1::ListNamedModelsResponse* response) {
  return Unary(attempt.link.models, &Models::AsyncListNamedModels, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::UpdateNamedModelRequest& request,
                           v1::UpdateNamedModelResponse* response) {
  return Unary(attempt.link.models, &Models::AsyncUpdateNamedModel, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::RemoveNamedModelRequest& request,
                           v1::RemoveNamedModelResponse* response) {
  return Unary(attempt.link.models, &Models::AsyncRemoveNamedModel, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::UnloadModelsRequest& request,
                           v1::UnloadModelsResponse* response) {
  return Unary(attempt.link.models, &Models::AsyncUnloadModels, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::GetJobRequest& request,
                           v1::GetJobResponse* response) {
  return Unary(attempt.link.detached, &Detached::AsyncGetJob, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::CancelJobRequest& request,
                           v1::CancelJobResponse* response) {
  return Unary(attempt.link.detached, &Detached::AsyncCancelJob, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::DeleteJobRequest& request,
                           v1::DeleteJobResponse* response) {
  return Unary(attempt.link.detached, &Detached::AsyncDeleteJob, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::GetQueueRequest& request,
                           v1::GetQueueResponse* response) {
  return Unary(attempt.link.commands, &Commands::AsyncGetQueue, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::ListCommandsRequest& request,
                           v1::ListCommandsResponse* response) {
  return Unary(attempt.link.commands, &Commands::AsyncListCommands, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::GetCommandRequest& request,
                           v1::GetCommandResponse* response) {
  return Unary(attempt.link.commands, &Commands::AsyncGetCommand, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::CancelCommandsRequest& request,
                           v1::CancelCommandsResponse* response) {
  return Unary(attempt.link.commands, &Commands::AsyncCancelCommands, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::AddCommandsRequest& request,
                           v1::AddCommandsResponse* response) {
  return Unary(attempt.link.commands, &Commands::AsyncAddCommands, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::PollCommandsRequest& request,
                           v1::PollCommandsResponse* response) {
  return Unary(attempt.link.commands, &Commands::AsyncPollCommands, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::StartCommandRequest& request,
                           v1::StartCommandResponse* response) {
  return Unary(attempt.link.commands, &Commands::AsyncStartCommand, attempt, request, response);
}

absl::Status Channel::Send(const Attempt& attempt, const v1::FinishCommandRequest& request,
                           v1::FinishCommandResponse* response) {
  return Unary(attempt.link.commands, &Commands::AsyncFinishCommand, attempt, request, response);
}

absl::StatusOr<bool> Channel::IsServing(const Attempt& attempt, const char* service) {
  constexpr int kServing = 1;
  using Rpc = AsyncCall<grpc::ClientAsyncResponseReader<HealthAnswer>, HealthAnswer>;
  const Rpc::Owner rpc(new Rpc);
  const Binding binding(attempt, {}, &rpc->context);
  HealthQuestion question;
  question.set_value(service);
  rpc->stream = attempt.link.health.PrepareUnaryCall(&rpc->context, "/grpc.health.v1.Health/Check",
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
  const auto read = [&](v1::GetJobResultResponse& response) -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(receive(response));
    return true;
  };
  return ReadStream<v1::GetJobResultResponse>(attempt.link.detached, &Detached::AsyncGetJobResult,
                                              attempt, request, read);
}

absl::Status Channel::SubmitJob(const Attempt& attempt,
                                absl::FunctionRef<absl::StatusOr<bool>(v1::SubmitJobRequest*)> next,
                                v1::SubmitJobResponse* response) {
  return WriteStream(attempt.link.detached, &Detached::AsyncSubmitJob, attempt, next, response);
}

absl::Status Channel::UploadModel(
    const Attempt& attempt, absl::FunctionRef<absl::StatusOr<bool>(v1::UploadModelRequest*)> next,
    v1::UploadModelResponse* response) {
  return WriteStream(attempt.link.models, &Models::AsyncUploadModel, attempt, next, response);
}

absl::Status Channel::AcquireLease(const Attempt& attempt, const v1::AcquireLeaseRequest& request,
                                   absl::FunctionRef<void(const v1::Lease&)> receive) {
  const auto read = [&](const v1::AcquireLeaseResponse& response) {
    receive(response.lease());
    return true;
  };
  return ReadStream<v1::AcquireLeaseResponse>(attempt.link.leases, &Leases::AsyncAcquireLease,
                                              attempt, request, read);
}

absl::Status Channel::WatchDevices(const Attempt& attempt, const v1::WatchDevicesRequest& request,
                                   absl::FunctionRef<bool(v1::WatchDevicesResponse&)> receive) {
  return ReadStream<v1::WatchDevicesResponse>(attempt.link.devices, &Devices::AsyncWatchDevices,
                                              attempt, request, receive,
                                              absl::UnavailableError("the server ended the watch"));
}

absl::Status Channel::RunStream(const Attempt& attempt, const v1::RunStreamRequest& first,
                                absl::FunctionRef<bool(v1::RunStreamRequest*)> next,
                                absl::FunctionRef<absl::Status(v1::RunStreamResponse&)> receive) {
  using Rpc = AsyncCall<grpc::ClientAsyncReaderWriter<v1::RunStreamRequest, v1::RunStreamResponse>,
                        v1::RunStreamResponse>;
  const Rpc::Owner rpc(new Rpc);
  const Binding binding(attempt, attempt.link.headers, &rpc->context);
  rpc->stream = attempt.link.jobs.stub.PrepareAsyncRunStream(&rpc->context, &rpc->queue);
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
