// Arithmetic on single elements of any dtype, for scans and scatters.
#pragma once

#include <hwy/base.h>

#include <cstdint>
#include <type_traits>

#include "gpuyard/dtype.h"

namespace gpuyard::server {

// What sums and products of T are kept in. Unsigned integers wrap.
template <typename T>
using RunningTotal = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

// Half types are converted through float32.
template <typename To, typename From>
To ConvertElement(From value) {
  if constexpr (hwy::IsSpecialFloat<From>() || hwy::IsSpecialFloat<To>()) {
    return hwy::ConvertScalarTo<To>(hwy::ConvertScalarTo<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

// Calls `action` with a value of the type that stores the dtype.
template <typename Action>
auto WithStoredType(DType dtype, const Action& action) {
  // clang-format off
  switch (dtype) {
    case DType::kFloat32: return action(float{});
    case DType::kFloat64: return action(double{});
    case DType::kFloat16: return action(hwy::float16_t{});
    case DType::kBFloat16: return action(hwy::bfloat16_t{});
    case DType::kInt8: return action(int8_t{});
    case DType::kInt16: return action(int16_t{});
    case DType::kInt32: return action(int32_t{});
    case DType::kInt64: return action(int64_t{});
    case DType::kUInt16: return action(uint16_t{});
    case DType::kUInt32: return action(uint32_t{});
    case DType::kUInt64: return action(uint64_t{});
    case DType::kUInt8: case DType::kBool: break;
  }
  // clang-format on
  return action(uint8_t{});
}

}  // namespace gpuyard::server
