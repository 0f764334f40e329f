// What a Node holds.
#pragma once

#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "gpuyard/graph.h"

namespace gpuyard::internal {

using NodePtr = std::shared_ptr<const NodeState>;
using Attribute = std::variant<double, int64_t, std::string_view, Shape>;

struct NodeState {
  NodeState() = default;
  NodeState(const NodeState&) = delete;
  NodeState& operator=(const NodeState&) = delete;
  ~NodeState();

  absl::Status status;
  std::string_view op;
  std::string name;  // Empty unless the user chose one.
  std::source_location where;
  std::vector<NodePtr> inputs;
  std::vector<std::pair<std::string_view, Attribute>> attributes;
  std::optional<Tensor> value;
  std::string device;
  std::vector<NodePtr> colocate_with;
  DType dtype = DType::kFloat32;
  std::optional<Shape> shape;
};

// Such as "main.cc:12".
std::string LocationText(const std::source_location& where);

// Starts the message with `location`, and adds it as a field.
absl::Status AtLocation(const absl::Status& status, const std::string& location);

}  // namespace gpuyard::internal
