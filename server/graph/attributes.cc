#include "server/graph/attributes.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "common/onnx_dtype.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/graph/numbers.h"

namespace gpuyard::server {
namespace {

absl::Status Expected(std::string_view wanted, const Attribute& found) {
  std::string text = "null";
  if (const auto* flag = std::get_if<bool>(&found.value)) text = *flag ? "true" : "false";
  if (const auto* number = std::get_if<double>(&found.value)) text = absl::StrCat(*number);
  if (const auto* string = std::get_if<std::string>(&found.value)) text = Quote(*string);
  if (std::holds_alternative<Attribute::List>(found.value)) text = "a list";
  return Invalid("expected ", wanted, ", found ", text);
}

absl::StatusOr<double> ToNumber(const Attribute& attribute) {
  if (const auto* number = std::get_if<double>(&attribute.value)) return *number;
  const auto* text = std::get_if<std::string>(&attribute.value);
  if (double number = 0; text != nullptr && absl::SimpleAtod(*text, &number)) return number;
  return Expected("a number", attribute);
}

absl::StatusOr<int64_t> ToInteger(const Attribute& attribute) {
  if (const auto* flag = std::get_if<bool>(&attribute.value)) return *flag ? 1 : 0;
  const auto* text = std::get_if<std::string>(&attribute.value);
  if (int64_t integer = 0; text != nullptr && absl::SimpleAtoi(*text, &integer)) return integer;
  const auto* number = std::get_if<double>(&attribute.value);
  if (number == nullptr || *number != std::floor(*number)) {
    return Expected("a 64-bit integer", attribute);
  }
  if (std::abs(*number) >= 0x1p53) {
    return Invalid(
        "an integer of 2^53 or more may have been rounded; write it as a string, such as ",
        Quote("9007199254740993"));
  }
  return static_cast<int64_t>(*number);
}

absl::StatusOr<std::vector<int64_t>> ToIntegers(const Attribute& attribute, bool allow_null) {
  const auto* list = std::get_if<Attribute::List>(&attribute.value);
  if (list == nullptr) return Expected("a list of integers", attribute);
  std::vector<int64_t> integers;
  for (const Attribute& item : *list) {
    if (allow_null && std::holds_alternative<std::monostate>(item.value)) {
      integers.push_back(kUnknownSize);
    } else {
      ASSIGN_OR_RETURN(integers.emplace_back(), ToInteger(item));
    }
  }
  return integers;
}

template <typename T>
absl::Status StoreInteger(const Attribute& attribute, std::byte* element) {
  if constexpr (std::is_same_v<T, uint64_t>) {
    const auto* text = std::get_if<std::string>(&attribute.value);
    if (text != nullptr && absl::SimpleAtoi(*text, reinterpret_cast<T*>(element)))
      return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const int64_t integer, ToInteger(attribute));
  if (!std::in_range<T>(integer))
    return Invalid(integer, " does not fit ", DTypeName(DTypeOf<T>()));
  *reinterpret_cast<T*>(element) = static_cast<T>(integer);
  return absl::OkStatus();
}

// `overflow` is the least magnitude that would round to infinity.
template <typename Narrow>
absl::Status StoreFloat(const Attribute& attribute, DType dtype, double overflow,
                        const Narrow& narrow, std::byte* element) {
  ASSIGN_OR_RETURN(const double number, ToNumber(attribute));
  if (std::isfinite(number) && std::abs(number) >= overflow) {
    return Invalid(number, " does not fit ", DTypeName(dtype));
  }
  const auto narrowed = narrow(number);
  std::memcpy(element, &narrowed, sizeof(narrowed));
  return absl::OkStatus();
}

absl::Status StoreElement(const Attribute& attribute, DType dtype, std::byte* element) {
  switch (dtype) {
    case DType::kFloat64:
      return StoreFloat(attribute, dtype, INFINITY, [](double x) { return x; }, element);
    case DType::kFloat32:
      return StoreFloat(
          attribute, dtype, 0x1.ffffffp127, [](double x) { return static_cast<float>(x); },
          element);
    case DType::kFloat16:
      return StoreFloat(
          attribute, dtype, 65520, [](double x) { return static_cast<_Float16>(x); }, element);
    case DType::kBFloat16:
      return StoreFloat(attribute, dtype, 0x1.ffp127, ToBFloat16, element);
    case DType::kInt32:
      return StoreInteger<int32_t>(attribute, element);
    case DType::kInt64:
      return StoreInteger<int64_t>(attribute, element);
    case DType::kUInt8:
      return StoreInteger<uint8_t>(attribute, element);
    case DType::kInt8:
      return StoreInteger<int8_t>(attribute, element);
    case DType::kInt16:
      return StoreInteger<int16_t>(attribute, element);
    case DType::kUInt16:
      return StoreInteger<uint16_t>(attribute, element);
    case DType::kUInt32:
      return StoreInteger<uint32_t>(attribute, element);
    case DType::kUInt64:
      return StoreInteger<uint64_t>(attribute, element);
    case DType::kBool:
      break;
  }
  const auto* flag = std::get_if<bool>(&attribute.value);
  const auto* number = std::get_if<double>(&attribute.value);
  if (flag == nullptr && (number == nullptr || (*number != 0 && *number != 1))) {
    return Expected("true or false", attribute);
  }
  *element = static_cast<std::byte>(flag != nullptr ? *flag : *number == 1);
  return absl::OkStatus();
}

// Goes down one level at a time, so that ragged lists are refused before anything is allocated.
absl::StatusOr<Tensor> ToTensor(const Attribute& attribute, DType dtype) {
  Shape shape;
  std::vector<const Attribute*> level = {&attribute};
  while (!level.empty() && std::holds_alternative<Attribute::List>(level[0]->value)) {
    const size_t size = std::get<Attribute::List>(level[0]->value).size();
    std::vector<const Attribute*> below;
    for (const Attribute* item : level) {
      const auto* list = std::get_if<Attribute::List>(&item->value);
      if (list == nullptr || list->size() != size) {
        return Invalid("the nested lists are ragged: each at depth ", shape.size(), " must have ",
                       size, " items, like the first");
      }
      for (const Attribute& inner : *list) below.push_back(&inner);
    }
    shape.push_back(static_cast<int64_t>(size));
    level = std::move(below);
  }
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate({dtype, shape}));
  for (size_t i = 0; i < level.size(); ++i) {
    RETURN_IF_ERROR(StoreElement(*level[i], dtype, &tensor.mutable_bytes()[i * DTypeSize(dtype)]));
  }
  return tensor;
}

absl::StatusOr<DType> ToDType(const Attribute& attribute) {
  if (const auto* text = std::get_if<std::string>(&attribute.value)) return ParseDType(*text);
  const auto* given = std::get_if<double>(&attribute.value);
  if (const auto dtype = given == nullptr ? std::nullopt : DTypeOfOnnxNumber(*given)) return *dtype;
  return Expected(R"(a name such as "float32")", attribute);
}

absl::Status CheckKind(const Attribute& attribute, const AttributeSpec& spec) {
  switch (spec.kind) {
    case AttributeSpec::Kind::kInteger:
      return ToInteger(attribute).status();
    case AttributeSpec::Kind::kNumber:
      return ToNumber(attribute).status();
    case AttributeSpec::Kind::kIntegers:
      return ToIntegers(attribute, false).status();
    case AttributeSpec::Kind::kPartialShape:
      return ToIntegers(attribute, true).status();
    case AttributeSpec::Kind::kDType:
      return ToDType(attribute).status();
    case AttributeSpec::Kind::kElements:
      return absl::OkStatus();
    case AttributeSpec::Kind::kNumbers:
    case AttributeSpec::Kind::kTexts: {
      const auto* list = std::get_if<Attribute::List>(&attribute.value);
      if (list == nullptr) return Expected("a list", attribute);
      AttributeSpec of_item = spec;
      of_item.kind = spec.kind == AttributeSpec::Kind::kTexts ? AttributeSpec::Kind::kText
                                                              : AttributeSpec::Kind::kNumber;
      for (const Attribute& item : *list) RETURN_IF_ERROR(CheckKind(item, of_item));
      return absl::OkStatus();
    }
    case AttributeSpec::Kind::kText:
      break;
  }
  const auto* text = std::get_if<std::string>(&attribute.value);
  if (text != nullptr && (spec.choices.empty() || std::ranges::count(spec.choices, *text) > 0)) {
    return absl::OkStatus();
  }
  return Expected(spec.choices.empty() ? "text" : "one of " + absl::StrJoin(spec.choices, ", "),
                  attribute);
}

absl::Status InAttribute(std::string_view name, const absl::Status& status) {
  return status.ok() ? status : WithContext(status, absl::StrCat("attribute ", Quote(name)));
}

}  // namespace

Attribute IntegerValue(int64_t integer) {
  const auto number = static_cast<double>(integer);
  return std::abs(number) < 0x1p53 ? Attribute{number} : Attribute{absl::StrCat(integer)};
}

Attribute IntegersValue(std::span<const int64_t> integers) {
  Attribute::List list;
  list.reserve(integers.size());
  for (const int64_t integer : integers) list.push_back(IntegerValue(integer));
  return {std::move(list)};
}

absl::Status CheckAttributes(const AttributeMap& given, std::span<const AttributeSpec> specs) {
  for (const auto& [name, attribute] : given) {
    const auto spec = std::ranges::find(specs, name, &AttributeSpec::name);
    if (spec == specs.end()) {
      const auto append_name = [](std::string* out, const AttributeSpec& it) { *out += it.name; };
      return Invalid("unknown attribute ", Quote(name), "; it takes ",
                     specs.empty() ? "none" : absl::StrJoin(specs, ", ", append_name));
    }
    RETURN_IF_ERROR(InAttribute(name, CheckKind(attribute, *spec)));
  }
  for (const AttributeSpec& spec : specs) {
    if (spec.required && !given.contains(spec.name)) {
      return Invalid("it needs the attribute ", Quote(spec.name));
    }
  }
  return absl::OkStatus();
}

const Attribute& Attributes::Find(std::string_view name) const {
  const auto found = given_.find(name);
  if (found != given_.end()) return found->second;
  return std::ranges::find(specs_, name, &AttributeSpec::name)->fallback;
}

int64_t Attributes::Integer(std::string_view name) const { return *ToInteger(Find(name)); }

double Attributes::Real(std::string_view name) const { return *ToNumber(Find(name)); }

DType Attributes::Type(std::string_view name) const { return *ToDType(Find(name)); }

const std::string& Attributes::Text(std::string_view name) const {
  return std::get<std::string>(Find(name).value);
}

std::optional<Integers> Attributes::List(std::string_view name) const {
  if (!Has(name)) return std::nullopt;
  return *ToIntegers(Find(name), true);
}

std::vector<double> Attributes::Reals(std::string_view name) const {
  std::vector<double> reals;
  if (!Has(name)) return reals;
  for (const Attribute& item : std::get<Attribute::List>(Find(name).value)) {
    reals.push_back(*ToNumber(item));
  }
  return reals;
}

std::vector<std::string> Attributes::Texts(std::string_view name) const {
  std::vector<std::string> texts;
  if (!Has(name)) return texts;
  for (const Attribute& item : std::get<Attribute::List>(Find(name).value)) {
    texts.push_back(std::get<std::string>(item.value));
  }
  return texts;
}

absl::StatusOr<Tensor> Attributes::Elements(std::string_view name, DType dtype) const {
  absl::StatusOr<Tensor> tensor = ToTensor(Find(name), dtype);
  RETURN_IF_ERROR(InAttribute(name, tensor.status()));
  return tensor;
}

}  // namespace gpuyard::server
