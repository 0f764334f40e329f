// What the op functions share: making a node from its arguments, and the checks that many need.
#pragma once

#include <absl/functional/function_ref.h>

#include "client/cpp/node_state.h"
#include "common/shape_rules.h"
#include "gpuyard/operand.h"

namespace gpuyard::internal {

// No op takes a longer list: Split makes at most this many parts.
inline constexpr int64_t kMaxListLength = 1 << 16;

constexpr uint32_t BitsOf(std::initializer_list<DType> dtypes) {
  uint32_t bits = 0;
  for (const DType dtype : dtypes) bits |= 1U << static_cast<int>(dtype);
  return bits;
}

// A set of dtypes, with a bit for each.
enum class Takes : uint32_t {
  kAny = (2U << static_cast<int>(kLastDType)) - 1,
  kNumbers = kAny & ~BitsOf({DType::kBool}),
  kFloats = BitsOf({DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16}),
  kIndices = BitsOf({DType::kInt32, DType::kInt64}),
};

constexpr Takes TakesOf(std::initializer_list<DType> dtypes) { return Takes{BitsOf(dtypes)}; }

// One of an op's inputs, in ONNX's order.
struct Argument {
  // NOLINTBEGIN(google-explicit-constructor)
  // These share one dtype.
  Argument(const Operand& operand) : operand(operand) {}
  Argument(const Node& node) : operand(node) {}
  Argument(const std::optional<Operand>& operand) : operand(operand) {}
  // NOLINTEND(google-explicit-constructor)
  // This has a dtype of its own.
  Argument(std::string_view role, std::optional<Operand> operand, Takes takes)
      : role(role), operand(std::move(operand)), own_dtype(takes) {}
  // An input if it is a node, and otherwise the attribute `role`.
  Argument(std::string_view role, const IntegerList& integers);

  // Null unless it is one.
  const Node* node() const { return operand ? std::get_if<Node>(&operand->value) : nullptr; }

  std::string_view role;
  std::optional<Operand> operand;
  std::optional<Takes> own_dtype;
  std::optional<IntegerList> list;
};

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

// For a list that cannot be left out, where {} is an empty one.
IntegerList Required(const IntegerList& list);

using Attributes = decltype(NodeState::attributes);

inline Attribute DTypeAttribute(DType dtype) { return std::string(DTypeName(dtype)); }

struct OpCall {
  std::string_view op;
  Takes takes;
  std::vector<Argument> arguments;
  std::string name;
  std::source_location where;
  Attributes attributes = {};
  absl::Status mistake = {};  // The first that these functions found.

  using Choices = std::initializer_list<std::string_view>;

  void AddAll(const Operands& operands);
  // It may have a dtype of its own, but shares one if it or the first operand is a number.
  void AddLoose(std::string_view role, const Operand& operand);
  // An input if it is a node, and otherwise an attribute.
  void AddSetting(std::string_view key, const std::optional<Operand>& setting, Takes dtypes);
  void AddSetting(std::string_view key, const NumberList& setting, Takes dtypes);

  // These set attributes, but leave out an empty list or optional.
  void Set(std::string_view key, bool on) { attributes.emplace_back(key, int64_t{on}); }
  void Set(std::string_view key, int64_t integer) { attributes.emplace_back(key, integer); }
  void Set(std::string_view key, double number) { attributes.emplace_back(key, number); }
  void Set(std::string_view key, DType dtype) {
    attributes.emplace_back(key, DTypeAttribute(dtype));
  }
  void Set(std::string_view key, const std::string& text, Choices choices = {});
  void Set(std::string_view key, const std::vector<std::string>& texts, Choices choices = {});
  template <typename Number>
  void Set(std::string_view key, const std::vector<Number>& list) {
    if (!list.empty()) attributes.emplace_back(key, list);
  }
  template <typename Value>
  void Set(std::string_view key, const std::optional<Value>& value) {
    if (value) Set(key, *value);
  }

  template <typename Value>
  std::optional<Value> Find(std::string_view key) const {
    for (const auto& attribute : attributes) {
      const Value* value = std::get_if<Value>(&attribute.second);
      if (attribute.first == key && value != nullptr) return *value;
    }
    return std::nullopt;
  }
  int64_t Integer(std::string_view key) const { return Find<int64_t>(key).value_or(0); }
  bool Flag(std::string_view key) const { return Integer(key) != 0; }
  KnownList List(std::string_view key) const;
};

// Sets a node's shape, and whatever else depends on its op. The node has its inputs, and their
// shared dtype as its own. It runs only if all before it is sound.
using Inference = absl::FunctionRef<absl::Status(NodeState&)>;

Node MakeNode(const OpCall& call, Inference infer);
// MakeNode's part that checks the arguments, and makes them inputs and attributes.
absl::Status BindArguments(const OpCall& call, NodeState& node);

absl::Status CheckDType(std::string_view role, DType dtype, Takes takes);
// Fails if `number` is a node, or if the dtype cannot hold it.
absl::StatusOr<Attribute> NumberAs(const Operand& number, DType dtype);

// Empty if the rank is unknown, or the input is skipped.
std::optional<Shape> InputShape(const NodeState& node, size_t index);
// Those of the inputs whose rank is known.
std::vector<Shape> KnownInputShapes(const NodeState& node);
absl::Status CheckScalar(std::string_view role, const std::optional<Shape>& shape);

// Empty if it is not given, or not known while building.
std::optional<size_t> ListLength(const IntegerList& list);

// Refuses a list that is known to hold a negative size.
absl::Status CheckSizes(const KnownList& list);
// Without axes, all are reduced.
absl::StatusOr<std::optional<Shape>> ReducedShape(const std::optional<Shape>& input,
                                                  const KnownList& axes, bool keep_dims);

}  // namespace gpuyard::internal
