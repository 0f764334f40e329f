// Estimates the work of one call of a model, without running it. It follows the call's shapes
// through the graph, into functions and subgraphs, and adds up what each op does. It knows more ops
// than gpuyard can run, and takes one that it does not know to be light.
#pragma once

#include <span>

#include "server/models/work/outline.h"

namespace gpuyard::server::work {

struct Estimate {
  // A multiplication and its addition count as two.
  double operations = 0;
  // The work depends on the data, as with a loop that ends on a condition, or on an unknown op.
  bool guessed = false;
  std::vector<Value> outputs;
  double most_elements = 0;  // Of any tensor that a call makes.
};

// It looks at a bounded number of nodes and extrapolates from those, so the event loop may call it.
Estimate EstimateCall(const Outline& model, std::span<const Value> inputs);

}  // namespace gpuyard::server::work
