#include "gpuyard/pool.h"

#include "client/cpp/access.h"
#include "client/cpp/connection.h"
#include "client/cpp/jobs.h"
#include "client/cpp/messages.h"
#include "client/cpp/residents.h"
#include "common/status_macros.h"

namespace gpuyard {

using internal::Access;
using internal::Call;
using internal::Connection;
using internal::Ownership;

absl::StatusOr<Pool> Pool::Connect(std::string_view address, ConnectOptions options) {
  ASSIGN_OR_RETURN(auto connection, Connection::Open(address, std::move(options), nullptr));
  return Pool(std::move(connection));
}

absl::StatusOr<Pool> Pool::Local(const LocalOptions& server, ConnectOptions options) {
  ASSIGN_OR_RETURN(auto process, internal::PrivateServer::Start(server));
  const std::string address = process->address();
  ASSIGN_OR_RETURN(auto connection,
                   Connection::Open(address, std::move(options), std::move(process)));
  return Pool(std::move(connection));
}

const std::string& Pool::address() const { return connection_->address(); }

absl::StatusOr<DeviceList> Pool::Devices(std::string_view type, const CallOptions& options) const {
  RETURN_IF_ERROR(internal::RequireUtf8(type, "the device type"));
  const Call call(options);
  v1::ListDevicesRequest request;
  request.set_type(type);
  DeviceList list;
  do {
    v1::ListDevicesResponse page;
    RETURN_IF_ERROR(connection_->Send(call, request, &page));
    for (const v1::Device& device : page.devices()) {
      list.devices.push_back(internal::ToDevice(device));
    }
    if (list.notes.empty()) list.notes.assign(page.notes().begin(), page.notes().end());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return list;
}

absl::Status Pool::WatchDevices(const std::function<bool(const DeviceList&)>& on_change,
                                const WatchOptions& options) const {
  RETURN_IF_ERROR(internal::RequireUtf8(options.type, "the device type"));
  const Call call(options.timeout, options.stop);
  v1::WatchDevicesRequest request;
  request.set_type(options.type);
  internal::SetDuration(options.interval, request.mutable_interval());
  bool watching = true;
  while (watching) {
    RETURN_IF_ERROR(connection_->Retry(call, [&](const internal::Attempt& attempt) {
      bool heard = false;
      const absl::Status status = connection_->channel().WatchDevices(
          attempt, request, [&](const v1::WatchDevicesResponse& response) {
            DeviceList list{.notes = {response.notes().begin(), response.notes().end()}};
            for (const v1::Device& device : response.devices()) {
              list.devices.push_back(internal::ToDevice(device));
            }
            heard = true;
            return watching = on_change(list);
          });
      // A watch outlives any number of restarts, so each outage gets its own retries.
      return heard && absl::IsUnavailable(status) ? call.Sleep(Call::kCheckInterval) : status;
    }));
  }
  return absl::OkStatus();
}

absl::StatusOr<Result> Pool::Run(const Graph& graph, const Inputs& inputs,
                                 const RunOptions& options) const {
  const Call call(options.timeout, options.stop);
  return internal::RunJob(*connection_, {*Access::State(graph), nullptr, inputs, options, call});
}

absl::StatusOr<Plan> Pool::Plan(const Graph& graph, const Inputs& inputs,
                                const RunOptions& options) const {
  const Call call(options.timeout, options.stop);
  return internal::PlanJob(*connection_, {*Access::State(graph), nullptr, inputs, options, call});
}

absl::StatusOr<ResidentTensor> Pool::Put(const Tensor& tensor, const PutOptions& options) const {
  return internal::PutTensor(*connection_, tensor, {"tensor", options.name, options.lifetime},
                             {.default_device = options.device, .on_progress = options.on_progress},
                             Call(options.timeout, options.stop));
}

absl::StatusOr<std::vector<ResidentTensor>> Pool::Tensors(const CallOptions& options) const {
  const Call call(options);
  v1::ListTensorsRequest request;
  std::vector<ResidentTensor> tensors;
  do {
    v1::ListTensorsResponse page;
    RETURN_IF_ERROR(connection_->Send(call, request, &page));
    for (const v1::ResidentTensor& message : page.tensors()) {
      ASSIGN_OR_RETURN(ResidentTensor tensor,
                       internal::MakeResident(*connection_, message, Ownership::kBorrowed));
      tensors.push_back(std::move(tensor));
    }
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return tensors;
}

absl::StatusOr<ResidentTensor> Pool::GetTensor(std::string_view name,
                                               const CallOptions& options) const {
  RETURN_IF_ERROR(internal::RequireUtf8(name, "a tensor's name"));
  v1::GetTensorRequest request;
  request.set_name(name);
  v1::GetTensorResponse response;
  RETURN_IF_ERROR(connection_->Send(Call(options), request, &response));
  return internal::MakeResident(*connection_, response.tensor(), Ownership::kBorrowed);
}

}  // namespace gpuyard
