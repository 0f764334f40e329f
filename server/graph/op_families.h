// The parts of the op table, and short ways to write their rows.
#pragma once

#include "server/graph/ops.h"

namespace gpuyard::server {

std::vector<OpDefinition> SourceOps();
std::vector<OpDefinition> ElementwiseOps();
std::vector<OpDefinition> ReductionOps();
std::vector<OpDefinition> ProductOps();
std::vector<OpDefinition> WindowOps();
std::vector<OpDefinition> ShapeOps();
std::vector<OpDefinition> ModelOnlyOps();

constexpr InputSpec Operand(std::string_view name, const DTypeSet* dtypes = nullptr) {
  return {.name = name, .dtypes = dtypes};
}
constexpr InputSpec Operands(std::string_view name) { return {name, InputSpec::Count::kOneOrMore}; }
constexpr InputSpec Setting(std::string_view name, const DTypeSet* dtypes = &kIndices) {
  return {.name = name, .use = InputSpec::Use::kSetting, .dtypes = dtypes};
}
constexpr InputSpec TypeOnly(std::string_view name) {
  return {.name = name, .use = InputSpec::Use::kType, .dtypes = &kAnyDType};
}
constexpr InputSpec Optional(InputSpec input) {
  input.count = InputSpec::Count::kOptional;
  return input;
}

inline OpDefinition Described(OpDefinition op, ClientSpec client) {
  op.client = std::move(client);
  return op;
}

AttributeSpec FlagAttribute(std::string_view name, bool fallback = false);
// Without a fallback, an attribute is optional unless it is made Required.
AttributeSpec IntegerAttribute(std::string_view name, std::optional<double> fallback = {});
AttributeSpec NumberAttribute(std::string_view name, std::optional<double> fallback = {});
AttributeSpec DTypeAttribute(std::string_view name, std::optional<DType> fallback = {});
AttributeSpec ListAttribute(std::string_view name);
// The first is the fallback.
AttributeSpec ChoiceAttribute(std::string_view name, std::vector<std::string_view> choices);
AttributeSpec Required(AttributeSpec spec);

}  // namespace gpuyard::server
