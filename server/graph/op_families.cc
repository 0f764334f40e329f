#include "server/graph/op_families.h"

namespace gpuyard::server {

AttributeSpec FlagAttribute(std::string_view name, bool fallback) {
  AttributeSpec spec = IntegerAttribute(name, fallback ? 1 : 0);
  spec.flag = true;
  return spec;
}

AttributeSpec IntegerAttribute(std::string_view name, std::optional<double> fallback) {
  return {name, AttributeSpec::Kind::kInteger, fallback ? Attribute{*fallback} : Attribute()};
}

AttributeSpec NumberAttribute(std::string_view name, std::optional<double> fallback) {
  return {name, AttributeSpec::Kind::kNumber, fallback ? Attribute{*fallback} : Attribute()};
}

AttributeSpec DTypeAttribute(std::string_view name, std::optional<DType> fallback) {
  return {name, AttributeSpec::Kind::kDType,
          fallback ? Attribute{std::string(DTypeName(*fallback))} : Attribute()};
}

AttributeSpec ListAttribute(std::string_view name) {
  return {name, AttributeSpec::Kind::kIntegers};
}

AttributeSpec ChoiceAttribute(std::string_view name, std::vector<std::string_view> choices) {
  return {name, AttributeSpec::Kind::kText, {std::string(choices[0])}, false, std::move(choices)};
}

AttributeSpec Required(AttributeSpec spec) {
  spec.required = true;
  return spec;
}

}  // namespace gpuyard::server
