#pragma once

#include "client/cpp/nodes.h"
#include "gpuyard/pool.h"

namespace gpuyard::internal {

// Makes and finds resident tensors.
class TensorClient {
 public:
  explicit TensorClient(Nodes& nodes) : nodes_(nodes) {}

  absl::StatusOr<ResidentTensor> Put(const Call& call, const Tensor& tensor,
                                     const PutOptions& options) const;
  absl::StatusOr<std::vector<ResidentTensor>> List(const Call& call) const;
  absl::StatusOr<ResidentTensor> Find(const Call& call, std::string_view name) const;

 private:
  Nodes& nodes_;
};

}  // namespace gpuyard::internal
