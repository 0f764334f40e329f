#include "client/cpp/elements.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace gpuyard::internal {
namespace {

template <typename T>
T Load(const Tensor& tensor, int64_t index) {
  T value;
  std::memcpy(&value, tensor.bytes().data() + index * sizeof(T), sizeof(T));
  return value;
}

float WidenFloat16(uint16_t bits) {
  using Limits = std::numeric_limits<float>;
  const int exponent = (bits >> 10) & 0x1F;
  const auto fraction = static_cast<float>(bits & 0x3FF);
  float magnitude = std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 0) magnitude = std::ldexp(fraction, -24);
  if (exponent == 0x1F) magnitude = fraction == 0 ? Limits::infinity() : Limits::quiet_NaN();
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace

Element ElementAt(const Tensor& tensor, int64_t index) {
  switch (tensor.dtype()) {
    case DType::kFloat32:
      return Load<float>(tensor, index);
    case DType::kFloat64:
      return Load<double>(tensor, index);
    case DType::kFloat16:
      return WidenFloat16(Load<uint16_t>(tensor, index));
    case DType::kBFloat16:
      return std::bit_cast<float>(uint32_t{Load<uint16_t>(tensor, index)} << 16);
    case DType::kInt32:
      return int64_t{Load<int32_t>(tensor, index)};
    case DType::kInt64:
      return Load<int64_t>(tensor, index);
    case DType::kUInt8:
      return int64_t{Load<uint8_t>(tensor, index)};
    case DType::kInt8:
      return int64_t{Load<int8_t>(tensor, index)};
    case DType::kInt16:
      return int64_t{Load<int16_t>(tensor, index)};
    case DType::kUInt16:
      return int64_t{Load<uint16_t>(tensor, index)};
    case DType::kUInt32:
      return int64_t{Load<uint32_t>(tensor, index)};
    case DType::kUInt64:
      return Load<uint64_t>(tensor, index);
    case DType::kBool:
      break;
  }
  return Load<uint8_t>(tensor, index) != 0;
}

int64_t CountLeaves(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size == 0) break;
    count *= size;
  }
  return count;
}

}  // namespace gpuyard::internal
