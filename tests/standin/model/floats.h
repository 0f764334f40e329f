// The libraries' floating types, as stored.
#pragma once

#include <library_types.h>

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "model/machine.h"

namespace standin {

inline int64_t SizeOf(cudaDataType type) {
  return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
}

inline double Read(cudaDataType type, const std::byte* from) {
  if (type == CUDA_R_64F) return *reinterpret_cast<const double*>(from);
  if (type == CUDA_R_32F) return *reinterpret_cast<const float*>(from);
  if (type == CUDA_R_16F) return static_cast<float>(*reinterpret_cast<const _Float16*>(from));
  return std::bit_cast<float>(uint32_t{*reinterpret_cast<const uint16_t*>(from)} << 16);
}

// Of any type but float64.
inline void Write(cudaDataType type, float value, std::byte* to) {
  if (type == CUDA_R_32F) {
    *reinterpret_cast<float*>(to) = value;
    return;
  }
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint16_t bfloat = std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  *reinterpret_cast<uint16_t*>(to) =
      type == CUDA_R_16BF ? bfloat : std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

// TF32 keeps ten bits of the mantissa.
inline float RoundToTf32(float value) {
  if (!std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1fffU);
}

// Whether the Relu in the libraries' epilogues does.
inline bool ReluKeepsNan() { return GpuNumber("STANDIN_RELU_KEEPS_NAN", 0, 1) != 0; }

template <typename T>
T Relu(T value, bool keeps_nan) {
  return value > 0 || (keeps_nan && std::isnan(value)) ? value : 0;
}

}  // namespace standin
