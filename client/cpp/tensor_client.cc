#include "client/cpp/tensor_client.h"

#include "client/cpp/jobs.h"
#include "client/cpp/residents.h"
#include "client/cpp/tensor_names.h"

namespace gpuyard::internal {

absl::StatusOr<ResidentTensor> TensorClient::Put(const Call& call, const Tensor& tensor,
                                                 const PutOptions& options) const {
  const RunOptions run{.default_device = options.device,
                       .keep = {{"tensor", options.name, options.lifetime}},
                       .on_progress = options.on_progress};
  const auto put = [&](Connection& node, const Call& part) {
    return PutTensor(node, tensor, run, part);
  };
  const auto job = [&] { return nodes_.Perform<Result>({}, {}, run, call, put); };
  ASSIGN_OR_RETURN(const Result result, TensorNames(nodes_, call).Claim(run.keep, job));
  return result.kept.begin()->second;
}

absl::StatusOr<std::vector<ResidentTensor>> TensorClient::List(const Call& call) const {
  std::vector<ResidentTensor> tensors;
  const auto read = [&](Connection& node, const v1::ListTensorsResponse& page) -> absl::Status {
    for (const v1::ResidentTensor& message : page.tensors()) {
      ASSIGN_OR_RETURN(ResidentTensor tensor, MakeResident(node, message, Ownership::kBorrowed));
      tensors.push_back(std::move(tensor));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(nodes_.ReadPages<v1::ListTensorsResponse>(call, v1::ListTensorsRequest(), read));
  return tensors;
}

absl::StatusOr<ResidentTensor> TensorClient::Find(const Call& call, std::string_view name) const {
  return TensorNames(nodes_, call).Find(std::string(name));
}

}  // namespace gpuyard::internal
