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
std::vector<OpDefinition> MathOps();
std::vector<OpDefinition> IndexingOps();
std::vector<OpDefinition> OrderOps();
std::vector<OpDefinition> TilingOps();
std::vector<OpDefinition> ActivationOps();
std::vector<OpDefinition> NormOps();
std::vector<OpDefinition> ConvTransposeOps();
std::vector<OpDefinition> SamplingOps();
std::vector<OpDefinition> AttentionOps();
std::vector<OpDefinition> RecurrentOps();
std::vector<OpDefinition> LossOps();
std::vector<OpDefinition> QuantizationOps();

// The attribute that can stand for a setting is a list of integers, unless the op says otherwise.
void AddSettingAttributes(OpDefinition& op);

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
