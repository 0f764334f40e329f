// Follows the rows of a batch through nodes, and into the subgraphs and functions that they run.
#pragma once

#include <absl/container/node_hash_map.h>

#include "server/serving/rows/flow.h"

namespace gpuyard::server::rows {

// A tensor of which only a flaw is known.
Flow Lost(Flaw flaw);

class Tracer {
 public:
  // Each of these gives the outputs.
  std::vector<Flow> RunModel(const work::Outline& model, std::span<const Flow* const> inputs);
  // For a node that has no nodes of its own. `caller` is as for work::Step.
  std::vector<Flow> RunOp(const work::Outline::Node& node, std::span<const Flow* const> inputs,
                          const work::Step* caller);

  // Of any tensor so far, for one row.
  double most_elements() const { return most_elements_; }

 private:
  const Flow* Find(int32_t value);
  std::vector<Flow> RunBody(int32_t index, std::span<const Flow* const> inputs,
                            const work::Step* caller);
  std::vector<Flow> RunNode(const work::Outline::Node& node, const work::Step* caller);

  const work::Outline* model_ = nullptr;
  // A node points at its inputs while its subgraphs add more values.
  absl::node_hash_map<int32_t, Flow> values_;
  int64_t visits_ = 0;
  int depth_ = 0;
  double most_elements_ = 0;
};

}  // namespace gpuyard::server::rows
