// What a Graph holds: the message to send, and what is needed to read the answers to it.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "gpuyard/graph.h"
#include "gpuyard/v1/graph.pb.h"

namespace gpuyard::internal {

struct ModelState;

// A Constant whose value travels with the inputs instead of in the graph.
struct FedConstant {
  std::string node;
  Tensor value;
  std::string device;  // Its own hint, or else that of a node that reads it.
};

struct GraphState {
  absl::Status status;
  v1::Graph message;
  std::vector<FedConstant> constants;
  std::unordered_map<std::string, std::shared_ptr<const ModelState>> models;  // By id.
  // The user's names for `message.outputs()`, in that order.
  std::vector<std::string> output_names;
  // From an entry of `message.outputs()` to the user's name, where the two differ.
  std::unordered_map<std::string, std::string> renamed_outputs;
  // From a node's name to the "file:line" that made it.
  std::unordered_map<std::string, std::string> locations;
  // Empty unless the graph was read from a file.
  std::string file;

  const std::string& OutputName(const std::string& reference) const;
  // Points a server's error at the line that made the node at fault.
  absl::Status Locate(const absl::Status& error) const;
};

}  // namespace gpuyard::internal
