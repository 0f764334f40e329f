#include "client/cpp/string_outputs.h"

#include "client/cpp/messages.h"

namespace gpuyard::internal {

absl::StatusOr<TensorType> CarriedType(const v1::Tensor& message) {
  if (!HoldsStrings(message)) return ToType(message);
  if (message.string_bytes() < 1) return BadResponse("a string output has no element size");
  TensorType type{DType::kUInt8, {message.shape().begin(), message.shape().end()}};
  type.shape.push_back(message.string_bytes());
  return type;
}

StringTensor DecodeStrings(const v1::Tensor& message, const Tensor& bytes) {
  StringTensor strings{{message.shape().begin(), message.shape().end()}, {}};
  strings.values.reserve(ElementCount(strings.shape));
  for (std::string_view rest = AsText(bytes.bytes()); !rest.empty();
       rest.remove_prefix(message.string_bytes())) {
    const std::string_view padded = rest.substr(0, message.string_bytes());
    strings.values.emplace_back(padded.substr(0, padded.find_last_not_of('\0') + 1));
  }
  return strings;
}

}  // namespace gpuyard::internal
