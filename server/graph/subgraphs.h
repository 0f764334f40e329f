// The branches of an If, and the body of a Loop or a Scan. Their conditions must follow from
// shapes, so planning takes one branch, or writes the body out once for each iteration.
#pragma once

#include "server/graph/call.h"

namespace gpuyard::server {

struct Subgraphs {
  // The feeds of each are its own inputs, and then the outer values that any of them reads. Those
  // are also the node's last inputs. An If has its `then` branch first.
  std::vector<std::shared_ptr<const Graph>> graphs;
  size_t outer_values = 0;
  // Which of the node's inputs may decide a shape or a condition: in any case, and if the node's
  // outputs do.
  std::vector<bool> deciding;
  std::vector<bool> deciding_with_outputs;
};

// Checks that the subgraphs suit the node, and fills in which inputs decide.
absl::StatusOr<std::shared_ptr<const Subgraphs>> CheckSubgraphs(const NodeDefinition& node,
                                                                Subgraphs subgraphs);

// Builds the outputs of one of the node's subgraphs from its own inputs.
absl::StatusOr<std::vector<Value>> LowerSubgraph(const Call& call, size_t index,
                                                 std::vector<Value> inputs);

}  // namespace gpuyard::server
