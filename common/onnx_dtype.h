// ONNX's numbers for dtypes.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "gpuyard/dtype.h"

namespace gpuyard {

// In the order of DType.
inline constexpr std::array<int32_t, 13> kOnnxDTypeNumbers = {1, 11, 10, 16, 6,  7, 2,
                                                              3, 9,  5,  4,  12, 13};

inline int32_t OnnxNumberOf(DType dtype) { return kOnnxDTypeNumbers[static_cast<size_t>(dtype)]; }

inline std::optional<DType> DTypeOfOnnxNumber(double number) {
  for (size_t i = 0; i < kOnnxDTypeNumbers.size(); ++i) {
    if (kOnnxDTypeNumbers[i] == number) return static_cast<DType>(i);
  }
  return std::nullopt;
}

// Also names those that gpuyard lacks.
inline std::string OnnxDTypeName(int32_t number) {
  constexpr int32_t kString = 8;
  if (const std::optional<DType> dtype = DTypeOfOnnxNumber(number)) {
    return std::string(DTypeName(*dtype));
  }
  return number == kString ? "string" : "ONNX type " + std::to_string(number);
}

}  // namespace gpuyard
