// Makes single attempts at gRPC calls. Only channel.cc includes gRPC, which is slow to compile.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <memory>
#include <string>

#include "client/cpp/address.h"
#include "client/cpp/call.h"
#include "gpuyard/v1/commands.pb.h"
#include "gpuyard/v1/detached.pb.h"
#include "gpuyard/v1/devices.pb.h"
#include "gpuyard/v1/history.pb.h"
#include "gpuyard/v1/jobs.pb.h"
#include "gpuyard/v1/leases.pb.h"
#include "gpuyard/v1/models.pb.h"
#include "gpuyard/v1/status.pb.h"
#include "gpuyard/v1/tensors.pb.h"

namespace gpuyard::internal {

class LocalSession;
struct GuestKey;
// A gRPC channel with its stubs. It shares its connection with no other.
struct Link;

// One try at a call, as the user of `session` or as a guest. Both may be null.
struct Attempt {
  const Call& call;
  Link& link;
  LocalSession* session = nullptr;
  const GuestKey* guest = nullptr;
  // When the server is to end the job, and say what it waited for.
  std::optional<Seconds> job_timeout = {};
  // The user for whom an admin asks for a lease.
  std::string_view lease_owner = {};
};

class Channel {
 public:
  // `task` is the server's number, if it is one of a cluster.
  Channel(const Address& address, std::optional<int32_t> task, Seconds connect_timeout)
      : address_(address), task_(task), connect_timeout_(connect_timeout) {}

  const Address& address() const { return address_.Current(); }
  void LookUpAgain(const Call& call) const { address_.LookUpAgain(call); }

  // It connects with its first call.
  std::shared_ptr<Link> NewLink() const;
  // False if the link's next call would make a new connection.
  static bool IsConnected(const Link& link);

  absl::Status Send(const Attempt&, const v1::GetServerRequest&, v1::GetServerResponse*);
  absl::Status Send(const Attempt&, const v1::ListDevicesRequest&, v1::ListDevicesResponse*);
  absl::Status Send(const Attempt&, const v1::RunRequest&, v1::RunResponse*);
  absl::Status Send(const Attempt&, const v1::PlanRequest&, v1::PlanResponse*);
  absl::Status Send(const Attempt&, const v1::PrepareRequest&, v1::PrepareResponse*);
  absl::Status Send(const Attempt&, const v1::GetTensorRequest&, v1::GetTensorResponse*);
  absl::Status Send(const Attempt&, const v1::ListTensorsRequest&, v1::ListTensorsResponse*);
  absl::Status Send(const Attempt&, const v1::RenewTensorsRequest&, v1::RenewTensorsResponse*);
  absl::Status Send(const Attempt&, const v1::FreeTensorsRequest&, v1::FreeTensorsResponse*);
  absl::Status Send(const Attempt&, const v1::ListJobsRequest&, v1::ListJobsResponse*);
  absl::Status Send(const Attempt&, const v1::ListUsageRequest&, v1::ListUsageResponse*);
  absl::Status Send(const Attempt&, const v1::DiagnoseRequest&, v1::DiagnoseResponse*);
  absl::Status Send(const Attempt&, const v1::ListDeviceHistoryRequest&,
                    v1::ListDeviceHistoryResponse*);
  absl::Status Send(const Attempt&, const v1::GetJobReportRequest&, v1::GetJobReportResponse*);
  absl::Status Send(const Attempt&, const v1::GetGpuNumbersRequest&, v1::GetGpuNumbersResponse*);
  absl::Status Send(const Attempt&, const v1::RenewLeaseRequest&, v1::RenewLeaseResponse*);
  absl::Status Send(const Attempt&, const v1::ReleaseLeaseRequest&, v1::ReleaseLeaseResponse*);
  absl::Status Send(const Attempt&, const v1::ListLeasesRequest&, v1::ListLeasesResponse*);
  absl::Status Send(const Attempt&, const v1::CreateBookingRequest&, v1::CreateBookingResponse*);
  absl::Status Send(const Attempt&, const v1::GetLimitsRequest&, v1::GetLimitsResponse*);
  absl::Status Send(const Attempt&, const v1::GetHoldingsRequest&, v1::GetHoldingsResponse*);
  absl::Status Send(const Attempt&, const v1::DrainDeviceRequest&, v1::DrainDeviceResponse*);
  absl::Status Send(const Attempt&, const v1::UndrainDeviceRequest&, v1::UndrainDeviceResponse*);
  absl::Status Send(const Attempt&, const v1::ListModelsRequest&, v1::ListModelsResponse*);
  absl::Status Send(const Attempt&, const v1::UpdateModelRequest&, v1::UpdateModelResponse*);
  absl::Status Send(const Attempt&, const v1::UnloadModelsRequest&, v1::UnloadModelsResponse*);
  absl::Status Send(const Attempt&, const v1::PublishModelRequest&, v1::PublishModelResponse*);
  absl::Status Send(const Attempt&, const v1::GetNamedModelRequest&, v1::GetNamedModelResponse*);
  absl::Status Send(const Attempt&, const v1::ListNamedModelsRequest&,
                    v1::ListNamedModelsResponse*);
  absl::Status Send(const Attempt&, const v1::UpdateNamedModelRequest&,
                    v1::UpdateNamedModelResponse*);
  absl::Status Send(const Attempt&, const v1::RemoveNamedModelRequest&,
                    v1::RemoveNamedModelResponse*);
  absl::Status Send(const Attempt&, const v1::GetJobRequest&, v1::GetJobResponse*);
  absl::Status Send(const Attempt&, const v1::CancelJobRequest&, v1::CancelJobResponse*);
  absl::Status Send(const Attempt&, const v1::DeleteJobRequest&, v1::DeleteJobResponse*);
  absl::Status Send(const Attempt&, const v1::GetQueueRequest&, v1::GetQueueResponse*);
  absl::Status Send(const Attempt&, const v1::ListCommandsRequest&, v1::ListCommandsResponse*);
  absl::Status Send(const Attempt&, const v1::GetCommandRequest&, v1::GetCommandResponse*);
  absl::Status Send(const Attempt&, const v1::CancelCommandsRequest&, v1::CancelCommandsResponse*);
  absl::Status Send(const Attempt&, const v1::AddCommandsRequest&, v1::AddCommandsResponse*);
  absl::Status Send(const Attempt&, const v1::PollCommandsRequest&, v1::PollCommandsResponse*);
  absl::Status Send(const Attempt&, const v1::StartCommandRequest&, v1::StartCommandResponse*);
  absl::Status Send(const Attempt&, const v1::FinishCommandRequest&, v1::FinishCommandResponse*);

  // Asks gRPC's standard health service.
  absl::StatusOr<bool> IsServing(const Attempt& attempt, const char* service);

  // An error from `receive` ends the call.
  absl::Status GetJobResult(const Attempt& attempt, const v1::GetJobResultRequest& request,
                            absl::FunctionRef<absl::Status(v1::GetJobResultResponse&)> receive);

  // These two send whatever `next` fills in until it returns false or fails.
  absl::Status SubmitJob(const Attempt& attempt,
                         absl::FunctionRef<absl::StatusOr<bool>(v1::SubmitJobRequest*)> next,
                         v1::SubmitJobResponse* response);
  absl::Status UploadModel(const Attempt& attempt,
                           absl::FunctionRef<absl::StatusOr<bool>(v1::UploadModelRequest*)> next,
                           v1::UploadModelResponse* response);

  // Gives `receive` each state of the lease, and ends with the call.
  absl::Status AcquireLease(const Attempt& attempt, const v1::AcquireLeaseRequest& request,
                            absl::FunctionRef<void(const v1::Lease&)> receive);

  // Ends with OK when `receive` returns false.
  absl::Status WatchDevices(const Attempt& attempt, const v1::WatchDevicesRequest& request,
                            absl::FunctionRef<bool(v1::WatchDevicesResponse&)> receive);

  // Sends `first`, then whatever `next` fills in until it returns false, and reads all the while.
  // An error from `receive` ends the call. Both are called on this thread.
  absl::Status RunStream(const Attempt& attempt, const v1::RunStreamRequest& first,
                         absl::FunctionRef<bool(v1::RunStreamRequest*)> next,
                         absl::FunctionRef<absl::Status(v1::RunStreamResponse&)> receive);

 private:
  const Address address_;
  const std::optional<int32_t> task_;
  const Seconds connect_timeout_;
};

}  // namespace gpuyard::internal
