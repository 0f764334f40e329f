// What the op functions share: making a node from its arguments, and the checks that many need.
#pragma once

#include <absl/functional/function_ref.h>

#include "client/cpp/node_state.h"
#include "common/shape_rules.h"
#include "gpuyard/operand.h"

namespace gpuyard::internal {

// No op takes a longer list: Split makes at most this many parts.
inline constexpr int64_t kMaxListLength = 1 << 16;

enum class Takes : uint8_t { kAny, kNumbers, kFloats, kFloatsAndBytes, kIndices, kBool };

// One of an op's inputs, in ONNX's order.
struct Argument {
  // NOLINTBEGIN(google-explicit-constructor)
  // These share one dtype.
  Argument(const Operand& operand) : operand(operand) {}
  Argument(const Node& node) : operand(node) {}
  Argument(const std::optional<Operand>& operand) : operand(operand) {}
  // NOLINTEND(google-explicit-constructor)
  // This has a dtype of its own.
  Argument(std::string_view role, const Operand& operand, Takes takes)
      : role(role), operand(operand), own_dtype(takes) {}
  // An input if it is a node, and otherwise the attribute `role`.
  Argument(std::string_view role, const IntegerList& integers);

  // Null unless it is one.
  const Node* node() const { return operand ? std::get_if<Node>(&operand->value) : nullptr; }

  std::string_view role;
  std::optional<Operand> operand;
  std::optional<Takes> own_dtype;
  std::optional<IntegerList> list;
};

std::vector<Argument> ArgumentsOf(const Operands& operands);
// For a list that cannot be left out, where {} is an empty one.
IntegerList Required(const IntegerList& list);

using Attributes = decltype(NodeState::attributes);

// ONNX's switches are integers.
inline Attribute Switch(bool on) { return int64_t{on}; }
inline Attribute DTypeAttribute(DType dtype) { return std::string(DTypeName(dtype)); }

struct OpCall {
  std::string_view op;
  Takes takes;
  std::vector<Argument> arguments;
  std::string name;
  std::source_location where;
  Attributes attributes = {};
};

// Sets a node's shape, and whatever else depends on its op. The node has its inputs, and their
// shared dtype as its own. It runs only if all before it is sound.
using Inference = absl::FunctionRef<absl::Status(NodeState&)>;

Node MakeNode(OpCall call, Inference infer);
// MakeNode's part that checks the arguments, and makes them inputs and attributes.
absl::Status BindArguments(const OpCall& call, NodeState& node);

absl::Status CheckDType(std::string_view role, DType dtype, Takes takes);
// Fails if `number` is a node, or if the dtype cannot hold it.
absl::StatusOr<Attribute> NumberAs(const Operand& number, DType dtype);
absl::Status SetChoice(NodeState& node, std::string_view attribute, const std::string& value,
                       std::initializer_list<std::string_view> choices);

// Empty if the rank is unknown, or the input is skipped.
std::optional<Shape> InputShape(const NodeState& node, size_t index);
// Those of the inputs whose rank is known.
std::vector<Shape> KnownInputShapes(const NodeState& node);
absl::Status CheckScalar(std::string_view role, const std::optional<Shape>& shape);

// Empty if it is not given, or not known while building.
std::optional<size_t> ListLength(const IntegerList& list);

// What is known of an IntegerList while building. It must have passed BindArguments.
struct KnownList {
  explicit KnownList(const IntegerList& list);

  bool IsDecided() const { return !given || values; }

  bool given = false;
  std::optional<size_t> length;
  std::optional<Integers> values;
  // Read as sizes, with kUnknownSize for each that is not known. Empty if the length is not.
  std::optional<Shape> sizes;
};

// Refuses a list that is known to hold a negative size.
absl::Status CheckSizes(const KnownList& list);
// Without axes, all are reduced.
absl::StatusOr<std::optional<Shape>> ReducedShape(const std::optional<Shape>& input,
                                                  const KnownList& axes, bool keep_dims);

}  // namespace gpuyard::internal
