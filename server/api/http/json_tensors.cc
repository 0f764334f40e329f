#include "server/api/http/json_tensors.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "common/text.h"
#include "server/graph/numbers.h"
#include "server/serving/inference/tensors.h"

namespace gpuyard::server {
namespace {

struct BFloat16 {
  explicit BFloat16(double number = 0) : bits(ToBFloat16(number)) {}
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

// Calls `visit` with a value of the dtype's C++ type.
template <typename Visit>
void WithElementType(DType dtype, Visit visit) {
  switch (dtype) {
    // NOLINTBEGIN(bugprone-branch-clone): the types differ.
    case DType::kBool:
      return visit(bool{});
    case DType::kUInt8:
      return visit(uint8_t{});
    case DType::kUInt16:
      return visit(uint16_t{});
    case DType::kUInt32:
      return visit(uint32_t{});
    case DType::kUInt64:
      return visit(uint64_t{});
    case DType::kInt8:
      return visit(int8_t{});
    case DType::kInt16:
      return visit(int16_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kInt64:
      return visit(int64_t{});
    case DType::kFloat16:
      return visit(_Float16{});
    case DType::kBFloat16:
      return visit(BFloat16());
    case DType::kFloat32:
      return visit(float{});
    case DType::kFloat64:
      return visit(double{});
      // NOLINTEND(bugprone-branch-clone)
  }
}

template <typename T>
bool ParsesAs(std::string_view text, T& value) {
  const char* end = std::to_address(text.end());
  const auto [last, error] = std::from_chars(std::to_address(text.begin()), end, value);
  return error == std::errc() && last == end;
}

// Empty if the type cannot hold the number. A floating type rounds it, but never to infinity.
template <typename T>
std::optional<T> ParseElement(std::string_view text) {
  double real = 0;
  if constexpr (std::is_integral_v<T>) {
    if (T exact = 0; ParsesAs(text, exact)) return exact;
    // Some writers give whole numbers as 3.0 or 1e3.
    if (!ParsesAs(text, real) || !(std::abs(real) < 0x1p53) || real != std::trunc(real)) return {};
    const auto whole = static_cast<int64_t>(real);
    return std::in_range<T>(whole) ? std::optional(static_cast<T>(whole)) : std::nullopt;
  } else {
    // Rounding twice would change a few numbers. This fails for those that round to zero.
    if constexpr (std::is_same_v<T, float>) {
      if (float direct = 0; ParsesAs(text, direct)) return direct;
    }
    if (!ParsesAs(text, real)) return {};
    const auto rounded = static_cast<T>(real);
    if constexpr (!std::is_same_v<T, double>) {
      if (std::isinf(static_cast<float>(rounded)) && !std::isinf(real)) return {};
    }
    return rounded;
  }
}

template <typename T>
T ReadElement(JsonReader& json, Datatype datatype) {
  if constexpr (std::is_same_v<T, bool>) {
    return json.ReadBool();
  } else {
    const std::string_view text = json.ReadNumber();
    if (const std::optional<T> value = ParseElement<T>(text)) return *value;
    json.Fail(absl::StrCat(DatatypeName(datatype), " cannot hold ", Abbreviate(text, 40)));
    return T();
  }
}

// The reader bounds the depth.
template <typename Read>
int64_t ReadNested(JsonReader& json, const std::string& bytes, const Read& read_element) {
  int64_t count = 0;
  json.ReadArray([&] {
    if (json.Peek() == '[') {
      count += ReadNested(json, bytes, read_element);
      return;
    }
    read_element();
    ++count;
    if (bytes.size() <= kMaxInferBytes) return;
    json.Fail(InvalidArgument(
        "LIMIT_EXCEEDED", absl::StrCat("an input is past the limit of ", BytesText(kMaxInferBytes)),
        {{"limit", "inference_bytes"}}));
  });
  return count;
}

// With the fewest digits that read back as the same number.
template <typename T>
void WriteElement(T value, std::string& out) {
  if constexpr (std::is_same_v<T, bool>) {
    out += value ? "true" : "false";
  } else if constexpr (std::is_integral_v<T>) {
    absl::StrAppend(&out, +value);
  } else if constexpr (sizeof(T) == 2) {
    WriteElement(static_cast<float>(value), out);
  } else if (std::isnan(value)) {
    out += "NaN";
  } else if (std::isinf(value)) {
    out += value > 0 ? "Infinity" : "-Infinity";
  } else {
    std::array<char, 32> digits;
    const std::string_view text(digits.data(),
                                std::to_chars(digits.begin(), digits.end(), value).ptr);
    out += text;
    // Otherwise readers would take it for an integer, and drop the sign of -0.
    if (std::ranges::none_of(text, [](char c) { return c == '.' || c == 'e'; })) out += ".0";
  }
}

}  // namespace

int64_t ReadJsonElements(JsonReader& json, Datatype datatype, std::string& bytes) {
  if (!datatype.dtype.has_value()) {
    return ReadNested(json, bytes, [&] { AppendString(json.ReadString(), bytes); });
  }
  int64_t count = 0;
  WithElementType(*datatype.dtype, [&]<typename T>(T /*type*/) {
    count = ReadNested(json, bytes, [&] {
      const T value = ReadElement<T>(json, datatype);
      bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
    });
  });
  return count;
}

void WriteJsonElements(const InferTensor& tensor, std::string& out) {
  out += '[';
  std::string_view rest = tensor.bytes;
  if (tensor.datatype.dtype.has_value()) {
    WithElementType(*tensor.datatype.dtype, [&]<typename T>(T /*type*/) {
      for (; !rest.empty(); rest.remove_prefix(sizeof(T))) {
        std::array<char, sizeof(T)> bytes;
        rest.copy(bytes.data(), sizeof(T));
        if constexpr (std::is_same_v<T, bool>) bytes[0] = static_cast<char>(bytes[0] != 0);
        WriteElement(std::bit_cast<T>(bytes), out);
        out += ',';
      }
    });
  } else {
    while (const std::optional<std::string_view> text = TakeString(rest)) {
      WriteJsonString(*text, out);
      out += ',';
    }
  }
  if (out.back() == ',') out.pop_back();
  out += ']';
}

void WriteJsonString(std::string_view text, std::string& out) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, is_plain)) return absl::StrAppend(&out, "\"", text, "\"");
  out += nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/false,
                                   nlohmann::json::error_handler_t::replace);
}

}  // namespace gpuyard::server
