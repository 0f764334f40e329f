// The op table. An op's name, inputs, attributes and meaning stand together in one of the *_ops.cc
// files; docs/architecture.md shows how to add one.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/graph/attributes.h"

namespace gpuyard::server {

class Call;
class Value;

struct DTypeSet {
  std::string_view name;
  uint32_t bits = 0;

  bool Has(DType dtype) const { return (bits >> static_cast<int>(dtype) & 1) != 0; }
};

template <DType... kMembers>
inline constexpr uint32_t kBitsOf = ((1U << static_cast<int>(kMembers)) | ...);

inline constexpr DTypeSet kBools{"bool", kBitsOf<DType::kBool>};
inline constexpr DTypeSet kIndices{"int32 or int64", kBitsOf<DType::kInt32, DType::kInt64>};
inline constexpr DTypeSet kFloats{
    "floats", kBitsOf<DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16>};
inline constexpr DTypeSet kFloatsAndBytes{"floats, uint8 or int8",
                                          kFloats.bits | kBitsOf<DType::kUInt8, DType::kInt8>};
inline constexpr DTypeSet kIntegers{
    "integers", kIndices.bits | kBitsOf<DType::kUInt8, DType::kInt8, DType::kInt16, DType::kUInt16,
                                        DType::kUInt32, DType::kUInt64>};
inline constexpr DTypeSet kNumbers{"numbers", kFloats.bits | kIntegers.bits};
inline constexpr DTypeSet kAnyDType{"any dtype", kNumbers.bits | kBools.bits};

struct InputSpec {
  enum class Use : uint8_t {
    kElements,
    kSetting,  // It decides a shape, and may be given as the attribute of its name instead.
    kType,     // Only its dtype or shape matters.
  };
  enum class Count : uint8_t { kOne, kOptional, kOneOrMore, kAnyNumber };

  std::string_view name;
  Count count = Count::kOne;
  Use use = Use::kElements;
  // Null if it shares the op's dtype with the other such inputs.
  const DTypeSet* dtypes = nullptr;
};

// What scripts/generate_ops needs, beside an op's row, to write the clients' functions for it.
struct ClientSpec {
  // The function's documentation. It names the arguments in snake case, the first as `x`.
  std::string_view summary;
  // The rule by which clients work out the outputs' shapes while a graph is built: "same" as the
  // first input's, "broadcast" of all inputs, "reduce" over `axes`, or another that has cases in
  // tests/client/shape_cases.json. Without one, shapes are unknown until the job is planned.
  std::string_view shape;
  // Each output's dtype. One that is empty or missing is the op's. Others name a dtype, or the
  // input or attribute that decides it. Of "zero_point|uint8", the first that is given counts.
  std::vector<std::string_view> dtypes;
  // In snake case, where splitting the op's name at its capitals would be wrong.
  std::string_view name;
  // Set this if the later outputs are seldom wanted. With "indices", Python's function takes
  // `return_indices`. Without it, the function returns all outputs.
  std::string_view extras;
};

struct OpDefinition {
  std::string_view name;
  std::vector<InputSpec> inputs;
  DTypeSet dtypes;
  // Builds its first output from simpler parts. Null for Input, Constant and Model.
  absl::StatusOr<Value> (*lower)(Call&) = nullptr;
  std::vector<AttributeSpec> attributes;
  // Their names, if it has several. One that ends in "..." stands for any number.
  std::vector<std::string_view> outputs;
  ClientSpec client;

  const InputSpec& Input(size_t index) const { return inputs[std::min(index, inputs.size() - 1)]; }
  size_t MostOutputs() const;
  // Checks that a node names the right number of inputs, and skips only those that it may.
  absl::Status CheckInputs(std::span<const std::string> given, const AttributeMap& settings) const;
};

const std::vector<OpDefinition>& AllOps();

// Fails with UNKNOWN_OP, suggesting the nearest.
absl::StatusOr<const OpDefinition*> FindOp(std::string_view name);

}  // namespace gpuyard::server
