#include "server/graph/numbers.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "server/protocol/kernel.h"

namespace gpuyard::server {
namespace {

template <typename T>
T Load(const std::byte* elements, int64_t index) {
  T element;
  std::memcpy(&element, elements + index * sizeof(T), sizeof(T));
  return element;
}

double FromBFloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

template <typename T>
int64_t Saturate(double real) {
  constexpr auto kLimit = -static_cast<double>(std::numeric_limits<T>::min());
  if (std::isnan(real)) return 0;
  if (real >= kLimit) return std::numeric_limits<T>::max();
  return static_cast<T>(std::max(real, -kLimit));
}

template <typename Float>
Float ToFloat(Number number, DType from) {
  if (IsFloating(from)) return static_cast<Float>(number.real);
  return from == DType::kUInt64 ? static_cast<Float>(static_cast<uint64_t>(number.integer))
                                : static_cast<Float>(number.integer);
}

}  // namespace

uint16_t ToBFloat16(double number) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(number));
  return std::isnan(number) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

Number ElementAt(const std::byte* elements, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::kFloat64:
      return {.real = Load<double>(elements, index)};
    case DType::kFloat32:
      return {.real = Load<float>(elements, index)};
    case DType::kFloat16:
      return {.real = static_cast<double>(Load<_Float16>(elements, index))};
    case DType::kBFloat16:
      return {.real = FromBFloat16(Load<uint16_t>(elements, index))};
    case DType::kUInt32:
      return {Load<uint32_t>(elements, index)};
    case DType::kInt16:
      return {Load<int16_t>(elements, index)};
    case DType::kUInt16:
      return {Load<uint16_t>(elements, index)};
    case DType::kUInt64:
    case DType::kInt64:
      return {Load<int64_t>(elements, index)};
    case DType::kInt32:
      return {Load<int32_t>(elements, index)};
    case DType::kInt8:
      return {Load<int8_t>(elements, index)};
    case DType::kUInt8:
      return {Load<uint8_t>(elements, index)};
    case DType::kBool:
      break;
  }
  return {Load<uint8_t>(elements, index) != 0};
}

Number Convert(Number number, DType from, DType to) {
  const bool real = IsFloating(from);
  const auto single = ToFloat<float>(number, from);
  const int64_t narrow = real ? Saturate<int32_t>(number.real) : number.integer;
  const int64_t wide = real ? Saturate<int64_t>(number.real) : number.integer;
  switch (to) {
    case DType::kFloat64:
      return {.real = ToFloat<double>(number, from)};
    case DType::kFloat32:
      return {.real = single};
    case DType::kFloat16:
      return {.real = static_cast<double>(static_cast<_Float16>(single))};
    case DType::kBFloat16:
      return {.real = FromBFloat16(ToBFloat16(single))};
    case DType::kInt64:
      return {wide};
    case DType::kUInt64:
      if (!real || !(number.real >= 0x1p63)) return {wide};
      return {number.real >= 0x1p64 ? -1
                                    : static_cast<int64_t>(static_cast<uint64_t>(number.real))};
    case DType::kUInt32:
      return {static_cast<uint32_t>(wide)};
    case DType::kInt16:
      return {static_cast<int16_t>(narrow)};
    case DType::kUInt16:
      return {static_cast<uint16_t>(narrow)};
    case DType::kInt32:
      return {static_cast<int32_t>(narrow)};
    case DType::kInt8:
      return {static_cast<int8_t>(narrow)};
    case DType::kUInt8:
      return {static_cast<uint8_t>(narrow)};
    case DType::kBool:
      break;
  }
  return {real ? number.real != 0 : number.integer != 0};
}

}  // namespace gpuyard::server
