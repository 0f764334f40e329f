// The element types of tensors, named as in NumPy.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace gpuyard {

// Stored files hold these numbers, so new ones go at the end.
enum class DType : uint8_t {
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kInt32,
  kInt64,
  kUInt8,
  kInt8,
  kBool,
  kInt16,
  kUInt16,
  kUInt32,
  kUInt64,
};

inline constexpr DType kLastDType = DType::kUInt64;

constexpr bool IsUnsigned(DType dtype) {
  return dtype == DType::kUInt8 || dtype == DType::kUInt16 || dtype == DType::kUInt32 ||
         dtype == DType::kUInt64;
}

// Such as "float32".
std::string_view DTypeName(DType dtype);
absl::StatusOr<DType> ParseDType(std::string_view name);

// Bytes per element.
int64_t DTypeSize(DType dtype);

// The dtype of a C++ type. The half types have none, and are reached as bytes.
template <typename T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, float>)
    return DType::kFloat32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::kFloat64;
  else if constexpr (std::is_same_v<T, int32_t>)
    return DType::kInt32;
  else if constexpr (std::is_same_v<T, int64_t>)
    return DType::kInt64;
  else if constexpr (std::is_same_v<T, uint8_t>)
    return DType::kUInt8;
  else if constexpr (std::is_same_v<T, int8_t>)
    return DType::kInt8;
  else if constexpr (std::is_same_v<T, int16_t>)
    return DType::kInt16;
  else if constexpr (std::is_same_v<T, uint16_t>)
    return DType::kUInt16;
  else if constexpr (std::is_same_v<T, uint32_t>)
    return DType::kUInt32;
  else if constexpr (std::is_same_v<T, uint64_t>)
    return DType::kUInt64;
  else {
    static_assert(std::is_same_v<T, bool>, "tensors cannot hold this type");
    return DType::kBool;
  }
}

}  // namespace gpuyard
