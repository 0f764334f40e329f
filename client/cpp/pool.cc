// Pool only turns options into a Call, and messages into plain types. Its work is done by a client
// for each kind of thing, which the CLI uses too.

#include "gpuyard/pool.h"

#include "client/cpp/command_client.h"
#include "client/cpp/device_client.h"
#include "client/cpp/job_client.h"
#include "client/cpp/lease_client.h"
#include "client/cpp/lease_messages.h"
#include "client/cpp/messages.h"
#include "client/cpp/model_client.h"
#include "client/cpp/named_model_client.h"
#include "client/cpp/prepared_graph.h"
#include "client/cpp/run_client.h"
#include "client/cpp/status_client.h"
#include "client/cpp/tensor_client.h"
#include "common/status_macros.h"

namespace gpuyard {

using internal::Call;
using internal::DeviceClient;
using internal::JobClient;
using internal::LeaseClient;
using internal::ModelClient;
using internal::NamedModelClient;
using internal::Nodes;
using internal::RunClient;
using internal::StatusClient;
using internal::TensorClient;

absl::StatusOr<Pool> Pool::Connect(std::string_view address, const ConnectOptions& options) {
  ASSIGN_OR_RETURN(auto nodes, Nodes::Open(address, options, Call()));
  return Pool(std::move(nodes));
}

absl::StatusOr<Pool> Pool::Local(const LocalOptions& server, const ConnectOptions& options) {
  ASSIGN_OR_RETURN(auto nodes, Nodes::Start(server, options, Call()));
  return Pool(std::move(nodes));
}

const std::string& Pool::address() const { return nodes_->address(); }
std::vector<ServerInfo> Pool::Servers() const { return nodes_->Describe(Call()); }

absl::StatusOr<DeviceList> Pool::Devices(std::string_view type, const CallOptions& options) const {
  ASSIGN_OR_RETURN(const auto all, DeviceClient(*nodes_).List(Call(options), type));
  return internal::ToDeviceList(all);
}

absl::Status Pool::WatchDevices(const std::function<bool(const DeviceList&)>& on_change,
                                const WatchOptions& options) const {
  const auto tell = [&](const auto& all) { return on_change(internal::ToDeviceList(all)); };
  return DeviceClient(*nodes_).Watch(Call(options), options.type, options.interval, tell);
}

absl::StatusOr<Device> Pool::Drain(std::string_view device, std::string_view reason,
                                   const CallOptions& options) const {
  ASSIGN_OR_RETURN(const auto drained, DeviceClient(*nodes_).Drain(Call(options), device, reason));
  return internal::ToDevice(drained);
}

absl::StatusOr<Device> Pool::Undrain(std::string_view device, const CallOptions& options) const {
  ASSIGN_OR_RETURN(const auto undrained, DeviceClient(*nodes_).Undrain(Call(options), device));
  return internal::ToDevice(undrained);
}

absl::StatusOr<std::vector<UserUsage>> Pool::Usage(std::optional<Seconds> period,
                                                   const CallOptions& options) const {
  ASSIGN_OR_RETURN(const auto usage, StatusClient(*nodes_).Usage(Call(options), period));
  return internal::ToEach(usage, internal::ToUserUsage);
}

absl::StatusOr<std::vector<UserUsage>> Pool::UsageBetween(const UsageRange& range,
                                                          const CallOptions& options) const {
  ASSIGN_OR_RETURN(const auto usage, StatusClient(*nodes_).Usage(Call(options), {}, range));
  return internal::ToEach(usage, internal::ToUserUsage);
}

absl::StatusOr<std::vector<Finding>> Pool::Diagnose(const CallOptions& options) const {
  ASSIGN_OR_RETURN(const auto findings, StatusClient(*nodes_).Diagnose(Call(options)));
  return internal::ToEach(findings, internal::ToFinding);
}

absl::StatusOr<std::vector<Finding>> Pool::DiagnoseMachine(const LocalOptions& server) {
  ASSIGN_OR_RETURN(const auto findings, StatusClient::DiagnoseMachine(Call(), server));
  return internal::ToEach(findings, internal::ToFinding);
}

absl::StatusOr<Result> Pool::Run(const Graph& graph, const Inputs& inputs,
                                 const RunOptions& options) const {
  return RunClient(*nodes_).Run(Call(options), graph, inputs, options);
}

absl::StatusOr<Plan> Pool::Plan(const Graph& graph, const Inputs& inputs,
                                const RunOptions& options) const {
  return RunClient(*nodes_).Plan(Call(options), graph, inputs, options);
}

absl::StatusOr<PreparedGraph> Pool::Prepare(const Graph& graph, const CallOptions& options) const {
  return internal::PrepareGraph(nodes_, Call(options), graph);
}

absl::StatusOr<JobInfo> Pool::Submit(const Graph& graph, const Inputs& inputs,
                                     const RunOptions& options) const {
  ASSIGN_OR_RETURN(const auto job,
                   JobClient(*nodes_).Submit(Call(options), graph, inputs, options));
  return internal::ToJobInfo(job);
}

absl::StatusOr<std::vector<JobInfo>> Pool::Jobs(const JobsOptions& options) const {
  ASSIGN_OR_RETURN(const auto jobs, JobClient(*nodes_).List(Call(options), options));
  return internal::ToEach(jobs, internal::ToJobInfo);
}

absl::StatusOr<JobInfo> Pool::GetJob(std::string_view id, const CallOptions& options) const {
  ASSIGN_OR_RETURN(const auto job, JobClient(*nodes_).Get(Call(options), id));
  return internal::ToJobInfo(job);
}

absl::StatusOr<Result> Pool::GetResult(std::string_view id, const ResultOptions& options) const {
  return JobClient(*nodes_).GetResult(Call(options), id, options);
}

absl::Status Pool::CancelJob(std::string_view id, const CallOptions& options) const {
  return JobClient(*nodes_).Cancel(Call(options), id);
}

absl::Status Pool::DeleteJob(std::string_view id, const CallOptions& options) const {
  return JobClient(*nodes_).Delete(Call(options), id);
}

absl::StatusOr<ResidentTensor> Pool::Put(const Tensor& tensor, const PutOptions& options) const {
  return TensorClient(*nodes_).Put(Call(options), tensor, options);
}

absl::StatusOr<std::vector<ResidentTensor>> Pool::Tensors(const CallOptions& options) const {
  return TensorClient(*nodes_).List(Call(options));
}

absl::StatusOr<ResidentTensor> Pool::GetTensor(std::string_view name,
                                               const CallOptions& options) const {
  return TensorClient(*nodes_).Find(Call(options), name);
}

absl::StatusOr<ModelInfo> Pool::Load(const Model& model, const LoadOptions& options) const {
  ASSIGN_OR_RETURN(const auto loaded,
                   ModelClient(*nodes_).Load(Call(options), model, options.keep_loaded));
  return internal::ToModelInfo(loaded);
}

absl::StatusOr<std::vector<ModelInfo>> Pool::Models(const CallOptions& options) const {
  ASSIGN_OR_RETURN(const auto models, ModelClient(*nodes_).List(Call(options)));
  return internal::ToEach(models, internal::ToModelInfo);
}

absl::Status Pool::Unload(std::string_view id, const CallOptions& options) const {
  return ModelClient(*nodes_).Unload(Call(options), id);
}

absl::StatusOr<NamedModelInfo> Pool::Publish(const Model& model, std::string_view name,
                                             const PublishOptions& options) const {
  ASSIGN_OR_RETURN(const auto published,
                   NamedModelClient(*nodes_).Publish(Call(options), model, name, options));
  return internal::ToNamedModelInfo(published);
}

absl::StatusOr<Model> Pool::NamedModel(std::string_view name, const CallOptions& options) const {
  return NamedModelClient(*nodes_).Get(Call(options), name);
}

absl::StatusOr<std::vector<NamedModelInfo>> Pool::NamedModels(const CallOptions& options) const {
  ASSIGN_OR_RETURN(const auto models,
                   NamedModelClient(*nodes_).List(Call(options), /*all_users=*/false));
  return internal::ToEach(models, internal::ToNamedModelInfo);
}

absl::StatusOr<NamedModelInfo> Pool::UpdateModel(std::string_view name,
                                                 const UpdateModelOptions& options) const {
  ASSIGN_OR_RETURN(const auto model,
                   NamedModelClient(*nodes_).Update(Call(options), name, options));
  return internal::ToNamedModelInfo(model);
}

absl::StatusOr<NamedModelInfo> Pool::Rollback(std::string_view name,
                                              const CallOptions& options) const {
  ASSIGN_OR_RETURN(const auto model, NamedModelClient(*nodes_).Rollback(Call(options), name));
  return internal::ToNamedModelInfo(model);
}

absl::Status Pool::RemoveModel(std::string_view name, const CallOptions& options) const {
  return NamedModelClient(*nodes_).Remove(Call(options), name);
}

absl::StatusOr<Lease> Pool::AcquireLease(const LeaseOptions& options) const {
  return LeaseClient(*nodes_).Acquire(Call(options), options);
}

absl::StatusOr<LeaseInfo> Pool::Book(const BookingOptions& options) const {
  ASSIGN_OR_RETURN(const auto booking, LeaseClient(*nodes_).Book(Call(options), options));
  return internal::ToLeaseInfo(booking);
}

absl::StatusOr<std::vector<LeaseInfo>> Pool::Leases(const CallOptions& options) const {
  ASSIGN_OR_RETURN(const auto leases, LeaseClient(*nodes_).List(Call(options)));
  return internal::ToEach(leases, internal::ToLeaseInfo);
}

absl::StatusOr<std::vector<CommandInfo>> Pool::Commands(const CommandsOptions& options) const {
  v1::ListCommandsRequest request;
  request.set_owner(options.owner);
  request.mutable_states()->Assign(options.states.begin(), options.states.end());
  ASSIGN_OR_RETURN(const auto commands,
                   internal::CommandClient(*nodes_).List(Call(options), request));
  return internal::ToEach(commands, internal::ToCommandInfo);
}

absl::StatusOr<LeaseInfo> Pool::RenewLease(std::string_view id, std::optional<Seconds> duration,
                                           const LeaseCallOptions& options) const {
  ASSIGN_OR_RETURN(const auto lease,
                   LeaseClient(*nodes_).Renew(Call(options), id, options.key, duration));
  return internal::ToLeaseInfo(lease);
}

absl::StatusOr<LeaseInfo> Pool::ReleaseLease(std::string_view id,
                                             const LeaseCallOptions& options) const {
  ASSIGN_OR_RETURN(const auto lease, LeaseClient(*nodes_).Release(Call(options), id, options.key));
  return internal::ToLeaseInfo(lease);
}

}  // namespace gpuyard
