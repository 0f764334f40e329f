#include "gpuyard/pool.h"

#include "client/cpp/access.h"
#include "client/cpp/jobs.h"
#include "client/cpp/messages.h"
#include "client/cpp/nodes.h"
#include "client/cpp/residents.h"
#include "client/cpp/tensor_names.h"
#include "common/status_macros.h"

namespace gpuyard {

using internal::Access;
using internal::Call;
using internal::Connection;
using internal::Nodes;
using internal::Ownership;
using internal::TensorNames;

absl::StatusOr<Pool> Pool::Connect(std::string_view address, const ConnectOptions& options) {
  ASSIGN_OR_RETURN(auto nodes, Nodes::Open(address, options, nullptr));
  return Pool(std::move(nodes));
}

absl::StatusOr<Pool> Pool::Local(const LocalOptions& server, const ConnectOptions& options) {
  ASSIGN_OR_RETURN(auto process, internal::PrivateServer::Start(server));
  const std::string address = process->address();
  ASSIGN_OR_RETURN(auto nodes, Nodes::Open(address, options, std::move(process)));
  return Pool(std::move(nodes));
}

const std::string& Pool::address() const { return nodes_->address(); }
std::vector<ServerInfo> Pool::Servers() const { return nodes_->Describe(); }

absl::StatusOr<Result> Pool::Run(const Graph& graph, const Inputs& inputs,
                                 const RunOptions& options) const {
  const internal::GraphState& built = *Access::State(graph);
  const Call whole(options.timeout, options.stop);
  return TensorNames(*nodes_, whole).Claim(options.keep, [&] {
    return nodes_->Perform<Result>(
        built, inputs, options, whole, [&](Connection& node, const Call& call) {
          return internal::RunJob(node, {built, nullptr, inputs, options, call});
        });
  });
}

absl::StatusOr<Plan> Pool::Plan(const Graph& graph, const Inputs& inputs,
                                const RunOptions& options) const {
  const internal::GraphState& built = *Access::State(graph);
  return nodes_->Perform<gpuyard::Plan>(built, inputs, options, Call(options.timeout, options.stop),
                                        [&](Connection& node, const Call& call) {
                                          return internal::PlanJob(
                                              node, {built, nullptr, inputs, options, call});
                                        });
}

absl::StatusOr<ResidentTensor> Pool::Put(const Tensor& tensor, const PutOptions& options) const {
  const RunOptions run{.default_device = options.device,
                       .keep = {{"tensor", options.name, options.lifetime}},
                       .timeout = options.timeout,
                       .stop = options.stop,
                       .on_progress = options.on_progress};
  const Call whole(options.timeout, options.stop);
  const auto put = [&](Connection& node, const Call& call) {
    return internal::PutTensor(node, tensor, run, call);
  };
  const auto job = [&] { return nodes_->Perform<Result>({}, {}, run, whole, put); };
  ASSIGN_OR_RETURN(const Result result, TensorNames(*nodes_, whole).Claim(run.keep, job));
  return result.kept.begin()->second;
}

absl::StatusOr<std::vector<ResidentTensor>> Pool::Tensors(const CallOptions& options) const {
  std::vector<ResidentTensor> tensors;
  RETURN_IF_ERROR(nodes_->ReadPages<v1::ListTensorsResponse>(
      Call(options), v1::ListTensorsRequest(),
      [&](Connection& node, const v1::ListTensorsResponse& page) -> absl::Status {
        for (const v1::ResidentTensor& message : page.tensors()) {
          ASSIGN_OR_RETURN(ResidentTensor tensor,
                           internal::MakeResident(node, message, Ownership::kBorrowed));
          tensors.push_back(std::move(tensor));
        }
        return absl::OkStatus();
      }));
  return tensors;
}

absl::StatusOr<ResidentTensor> Pool::GetTensor(std::string_view name,
                                               const CallOptions& options) const {
  const Call call(options);
  return TensorNames(*nodes_, call).Find(std::string(name));
}

}  // namespace gpuyard
