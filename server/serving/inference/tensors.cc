#include "server/serving/inference/tensors.h"

#include <absl/strings/str_cat.h>
#include <utf8_validity.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/expansion.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard::server {
namespace {

constexpr auto kDatatypes = std::to_array<std::pair<std::string_view, Datatype>>({
    {"BOOL", {DType::kBool}},
    {"UINT8", {DType::kUInt8}},
    {"UINT16", {DType::kUInt16}},
    {"UINT32", {DType::kUInt32}},
    {"UINT64", {DType::kUInt64}},
    {"INT8", {DType::kInt8}},
    {"INT16", {DType::kInt16}},
    {"INT32", {DType::kInt32}},
    {"INT64", {DType::kInt64}},
    {"FP16", {DType::kFloat16}},
    {"BF16", {DType::kBFloat16}},
    {"FP32", {DType::kFloat32}},
    {"FP64", {DType::kFloat64}},
    {"BYTES", {}},
});

template <typename... Words>
absl::Status BadInput(const Words&... words) {
  return InvalidArgument("INVALID_TENSOR", absl::StrCat(words...));
}

// The length of the longest string, or 1. Padding must lose nothing, hence the rule on zero bytes.
absl::StatusOr<size_t> MeasureStrings(const InferTensor& input) {
  const int64_t count = ElementCount(input.shape);
  std::string_view rest = input.bytes;
  size_t width = 1;
  for (int64_t i = 0; i < count; ++i) {
    const std::optional<std::string_view> text = TakeString(rest);
    if (!text.has_value()) {
      return BadInput("shape ", ShapeText(input.shape), " has ", count,
                      " strings, but the data ends after ", i,
                      "; each is a length in four bytes, and then that many bytes");
    }
    if (text->ends_with('\0') || !utf8_range::IsStructurallyValid(*text)) {
      return BadInput("its string at index ", i,
                      " is not UTF-8, or ends with a zero byte; send binary data as UINT8");
    }
    width = std::max(width, text->size());
  }
  if (rest.empty()) return width;
  return BadInput("shape ", ShapeText(input.shape), " has ", count, " strings, but ", rest.size(),
                  " more bytes follow them");
}

absl::StatusOr<JobTensor> PadInputStrings(const InferTensor& input, std::string& padded) {
  ASSIGN_OR_RETURN(const size_t width, MeasureStrings(input));
  const auto count = static_cast<size_t>(ElementCount(input.shape));
  const size_t most = MostExpandedBytes(input.bytes.size());
  if (count > most / width) {
    return InvalidArgument(
        "LIMIT_EXCEEDED",
        absl::StrCat("its ", count, " strings are each padded to the longest, of ", width,
                     " bytes, which is past the limit of ", BytesText(most),
                     "; send the long ones in a call of their own"),
        {{"limit", "inference_bytes"}});
  }
  TensorType type{DType::kUInt8, input.shape};
  type.shape.push_back(static_cast<int64_t>(width));
  RETURN_IF_ERROR(ValidateType(type));
  padded.resize(count * width);
  std::string_view rest = input.bytes;
  for (size_t i = 0; i < count; ++i) {
    std::ranges::copy(TakeString(rest).value_or(""), &padded[i * width]);
  }
  return JobTensor{std::move(type), padded};
}

}  // namespace

std::string_view DatatypeName(Datatype datatype) {
  return std::ranges::find(kDatatypes, datatype, [](const auto& it) { return it.second; })->first;
}

absl::StatusOr<Datatype> ParseDatatype(std::string_view name) {
  for (const auto& [its_name, datatype] : kDatatypes) {
    if (its_name == name) return datatype;
  }
  std::string names;
  for (const auto& entry : kDatatypes) absl::StrAppend(&names, " ", entry.first);
  return BadInput(Quote(name), " is not a datatype; they are", names);
}

void AppendString(std::string_view text, std::string& bytes) {
  const auto length = static_cast<uint32_t>(text.size());
  bytes.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(text);
}

std::optional<std::string_view> TakeString(std::string_view& bytes) {
  uint32_t length = 0;
  if (bytes.size() < sizeof(length)) return std::nullopt;
  std::memcpy(&length, bytes.data(), sizeof(length));
  if (bytes.size() - sizeof(length) < length) return std::nullopt;
  const std::string_view text = bytes.substr(sizeof(length), length);
  bytes.remove_prefix(sizeof(length) + length);
  return text;
}

absl::StatusOr<JobTensor> ToJobTensor(const InferTensor& input, std::deque<std::string>& storage) {
  TensorType type{input.datatype.dtype.value_or(DType::kUInt8), input.shape};
  RETURN_IF_ERROR(ValidateType(type));
  if (input.datatype.is_string()) return PadInputStrings(input, storage.emplace_back());
  if (std::ssize(input.bytes) != ByteSize(type)) {
    return BadInput(DatatypeName(input.datatype), " of shape ", ShapeText(type.shape), " takes ",
                    ByteSize(type), " bytes, but ", input.bytes.size(), " were sent");
  }
  if (type.dtype == DType::kBool &&
      std::ranges::any_of(input.bytes, [](char byte) { return byte != 0 && byte != 1; })) {
    return BadInput("each element of a BOOL tensor must be the byte 0 or 1");
  }
  return JobTensor{std::move(type), input.bytes};
}

std::string UnpadStrings(std::string_view padded, size_t width) {
  std::string bytes;
  for (size_t start = 0; start < padded.size(); start += width) {
    const std::string_view text = padded.substr(start, width);
    AppendString(text.substr(0, text.find_last_not_of('\0') + 1), bytes);
  }
  return bytes;
}

}  // namespace gpuyard::server
