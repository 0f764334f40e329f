// Keeps the names of resident tensors unique in a cluster, whose nodes know nothing of each other
// (docs/cluster.md).
#pragma once

#include <absl/functional/function_ref.h>

#include "client/cpp/nodes.h"

namespace gpuyard::internal {

class TensorNames {
 public:
  TensorNames(Nodes& nodes, const Call& call) : nodes_(nodes), call_(call) {}

  absl::StatusOr<ResidentTensor> Find(const std::string& name);

  // Runs `job`, which makes the tensors of `keep`. If a name is taken on any node, before the job
  // or after it, the call fails and leaves none of them.
  absl::StatusOr<Result> Claim(const std::vector<Keep>& keep,
                               absl::FunctionRef<absl::StatusOr<Result>()> job);

 private:
  // The tensors with this name on the nodes that answer.
  absl::StatusOr<std::vector<ResidentTensor>> LookUp(const std::string& name);
  absl::Status Defend(const ResidentTensor& own);

  Nodes& nodes_;
  const Call& call_;
};

}  // namespace gpuyard::internal
