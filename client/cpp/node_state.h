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

struct ModelState;

using NodePtr = std::shared_ptr<const NodeState>;
using Attribute = std::variant<double, int64_t, bool, std::string, Shape, std::vector<double>,
                               std::vector<std::string>>;

struct OutputType {
  DType dtype = DType::kFloat32;
  std::optional<Shape> shape;
  bool holds_strings = false;
};

// An op with its first output, or else a later output, whose one input is its op.
struct NodeState {
  NodeState() = default;
  NodeState(const NodeState&) = delete;
  NodeState& operator=(const NodeState&) = delete;
  ~NodeState();

  const NodeState& Op() const { return output_index == 0 ? *this : *inputs[0]; }

  absl::Status status;
  std::string_view op;
  std::string name;  // Empty unless the user chose one.
  std::source_location where;
  std::vector<NodePtr> inputs;  // Null for one that is skipped.
  std::vector<std::pair<std::string_view, Attribute>> attributes;
  std::optional<Tensor> value;
  std::shared_ptr<const ModelState> model;
  std::optional<Shape> measured;  // What a Shape op gives, if the rank of its input is known.
  std::string device;
  std::vector<NodePtr> colocate_with;
  DType dtype = DType::kFloat32;
  std::optional<Shape> shape;
  bool holds_strings = false;
  size_t output_index = 0;
  std::vector<OutputType> later_outputs;
};

// Such as "main.cc:12".
std::string LocationText(const std::source_location& where);

// Starts the message with `location`, and adds it as a field.
absl::Status AtLocation(const absl::Status& status, const std::string& location);

}  // namespace gpuyard::internal
