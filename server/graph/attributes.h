// What attributes an op takes, and a node's values for them.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "common/shape_rules.h"
#include "gpuyard/errors.h"
#include "server/graph/definition.h"

namespace gpuyard::server {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return InvalidArgument("INVALID_GRAPH", absl::StrCat(parts...));
}

struct AttributeSpec {
  enum class Kind : uint8_t {
    kInteger,
    kNumber,
    kIntegers,
    kPartialShape,  // Null and -1 become kUnknownSize.
    kDType,
    kText,
    kElements,  // A number, a bool or nested lists of them.
    kNumbers,
    kTexts,
  };

  std::string_view name;
  Kind kind = Kind::kInteger;
  Attribute fallback;  // Null if it has none.
  bool required = false;
  std::vector<std::string_view> choices;  // For text. Empty if any will do.
  bool flag = false;                      // For an integer that clients take as a bool.
};

// As scripts/generate_ops knows it.
constexpr std::string_view KindName(AttributeSpec::Kind kind) {
  switch (kind) {
    case AttributeSpec::Kind::kInteger:
      return "integer";
    case AttributeSpec::Kind::kNumber:
      return "number";
    case AttributeSpec::Kind::kIntegers:
    case AttributeSpec::Kind::kPartialShape:
      return "integers";
    case AttributeSpec::Kind::kNumbers:
      return "numbers";
    case AttributeSpec::Kind::kTexts:
      return "texts";
    case AttributeSpec::Kind::kDType:
      return "dtype";
    case AttributeSpec::Kind::kText:
      return "text";
    case AttributeSpec::Kind::kElements:
      break;
  }
  return "elements";
}

// Exact, however large the integers are.
Attribute IntegerValue(int64_t integer);
Attribute IntegersValue(std::span<const int64_t> integers);

// Errors name the attribute. An unknown one is refused, since it is usually a typing mistake.
absl::Status CheckAttributes(const AttributeMap& given, std::span<const AttributeSpec> specs);

// Reads attributes that have passed their check. Each must be given or have a fallback.
class Attributes {
 public:
  Attributes(const AttributeMap& given, std::span<const AttributeSpec> specs)
      : given_(given), specs_(specs) {}

  bool Has(std::string_view name) const { return given_.contains(name); }

  int64_t Integer(std::string_view name) const;
  bool Flag(std::string_view name) const { return Integer(name) != 0; }
  double Real(std::string_view name) const;
  DType Type(std::string_view name) const;
  const std::string& Text(std::string_view name) const;
  // Empty if it was not given.
  std::optional<Integers> List(std::string_view name) const;
  // These two give an empty list if it was not given.
  std::vector<double> Reals(std::string_view name) const;
  std::vector<std::string> Texts(std::string_view name) const;
  // Fails if the elements do not suit the dtype.
  absl::StatusOr<Tensor> Elements(std::string_view name, DType dtype) const;

 private:
  const Attribute& Find(std::string_view name) const;

  const AttributeMap& given_;
  std::span<const AttributeSpec> specs_;
};

}  // namespace gpuyard::server
