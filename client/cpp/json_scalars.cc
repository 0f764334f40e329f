#include "client/cpp/json_scalars.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>

#include <cmath>
#include <optional>

namespace gpuyard::internal {
namespace {

using google::protobuf::FieldDescriptor;
using JsonScalar = google::protobuf::Value;

std::optional<int64_t> ScalarInteger(const JsonScalar& value) {
  double number = value.number_value();
  if (value.has_string_value()) {
    if (int64_t exact = 0; absl::SimpleAtoi(value.string_value(), &exact)) return exact;
    if (!absl::SimpleAtod(value.string_value(), &number)) return std::nullopt;
  }
  if (value.has_bool_value() || number != std::trunc(number) || std::abs(number) >= 0x1p63) {
    return std::nullopt;
  }
  return static_cast<int64_t>(number);
}

std::optional<std::string> ScalarText(const JsonScalar& value, bool is_base64) {
  if (!value.has_string_value() && !value.has_null_value()) return std::nullopt;
  if (!is_base64) return value.string_value();
  std::string bytes;
  const bool decoded = absl::Base64Unescape(value.string_value(), &bytes) ||
                       absl::WebSafeBase64Unescape(value.string_value(), &bytes);
  return decoded ? std::optional(std::move(bytes)) : std::nullopt;
}

}  // namespace

// Only the types that a graph has are here.
bool SetScalar(google::protobuf::Message& message, const FieldDescriptor& field,
               const JsonScalar& value) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
    std::optional<std::string> text =
        ScalarText(value, field.type() == FieldDescriptor::TYPE_BYTES);
    if (!text) return false;
    field.is_repeated() ? fields.AddString(&message, &field, *std::move(text))
                        : fields.SetString(&message, &field, *std::move(text));
    return true;
  }
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
    const std::string& word = value.string_value();
    fields.SetBool(&message, &field, value.bool_value() || word == "true");
    return value.has_bool_value() || word == "true" || word == "false";
  }
  const std::optional<int64_t> integer = ScalarInteger(value);
  if (!integer) return false;
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_INT64) {
    field.is_repeated() ? fields.AddInt64(&message, &field, *integer)
                        : fields.SetInt64(&message, &field, *integer);
    return true;
  }
  if (field.cpp_type() != FieldDescriptor::CPPTYPE_UINT64 || *integer < 0) return false;
  fields.SetUInt64(&message, &field, *integer);
  return true;
}

const char* KindText(const FieldDescriptor& field) {
  switch (field.type()) {
    case FieldDescriptor::TYPE_MESSAGE:
      return "an object";
    case FieldDescriptor::TYPE_STRING:
      return "a string";
    case FieldDescriptor::TYPE_BYTES:
      return "a string in base64";
    case FieldDescriptor::TYPE_BOOL:
      return "true or false";
    default:
      return "an integer";
  }
}

}  // namespace gpuyard::internal
