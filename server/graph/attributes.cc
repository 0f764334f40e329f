#include "server/graph/attributes.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return InvalidArgument("INVALID_GRAPH", absl::StrCat(parts...));
}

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

uint16_t ToBFloat16(double number) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(number));
  return std::isnan(number) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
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

}  // namespace

template <typename T, typename Convert>
absl::StatusOr<T> AttributeReader::Read(std::string_view name, std::optional<T> fallback,
                                        const Convert& convert) {
  if (!Has(name)) {
    if (fallback.has_value()) return *std::move(fallback);
    return Invalid("it needs the attribute ", Quote(name));
  }
  absl::StatusOr<T> value = convert(attributes_.find(name)->second);
  if (value.ok()) return value;
  return WithContext(value.status(), absl::StrCat("attribute ", Quote(name)));
}

bool AttributeReader::Has(std::string_view name) {
  if (std::ranges::count(asked_, name) == 0) asked_.push_back(name);
  return attributes_.contains(name);
}

absl::StatusOr<DType> AttributeReader::ReadDType(std::string_view name,
                                                 std::optional<DType> fallback) {
  return Read<DType>(name, fallback, [](const Attribute& attribute) -> absl::StatusOr<DType> {
    const auto* text = std::get_if<std::string>(&attribute.value);
    if (text == nullptr) return Expected(R"(a name such as "float32")", attribute);
    return ParseDType(*text);
  });
}

absl::StatusOr<double> AttributeReader::ReadNumber(std::string_view name, double fallback) {
  return Read<double>(name, fallback, ToNumber);
}

absl::StatusOr<int64_t> AttributeReader::ReadInteger(std::string_view name, int64_t fallback) {
  return Read<int64_t>(name, fallback, ToInteger);
}

absl::StatusOr<std::optional<std::vector<int64_t>>> AttributeReader::ReadOptionalIntegers(
    std::string_view name) {
  if (!Has(name)) return std::nullopt;
  return ReadIntegers(name);
}

absl::StatusOr<std::vector<int64_t>> AttributeReader::ReadIntegers(std::string_view name) {
  return Read<Shape>(name, {}, [](const Attribute& list) { return ToIntegers(list, false); });
}

absl::StatusOr<Shape> AttributeReader::ReadPartialShape(std::string_view name) {
  return Read<Shape>(name, {}, [](const Attribute& list) { return ToIntegers(list, true); });
}

absl::StatusOr<Tensor> AttributeReader::ReadTensor(std::string_view name, DType dtype) {
  return Read<Tensor>(name, {}, [=](const Attribute& value) { return ToTensor(value, dtype); });
}

absl::Status AttributeReader::CheckAllRead() const {
  for (const auto& [name, value] : attributes_) {
    if (std::ranges::count(asked_, name) > 0) continue;
    return Invalid("unknown attribute ", Quote(name), "; it takes ",
                   asked_.empty() ? "none" : absl::StrJoin(asked_, ", "));
  }
  return absl::OkStatus();
}

}  // namespace gpuyard::server
