// Writes one ONNX node, of any opset from 7 on, in our ops.
#pragma once

#include <functional>

#include "server/graph/definition.h"

namespace gpuyard::server {

struct ForeignNode {
  std::string op;
  int64_t opset = 0;
  std::vector<std::string> inputs;  // As references to our nodes.
  int output_count = 0;
  AttributeMap attributes;
};

// Adds a node, and returns its name.
using AddNode =
    std::function<std::string(std::string op, std::vector<std::string> inputs, AttributeMap)>;

// Returns the node whose outputs are the ONNX node's, or nothing if the op has no equivalent.
std::optional<std::string> ImportOp(ForeignNode node, const AddNode& add);

}  // namespace gpuyard::server
