// How both back ends turn an element's bits into an unsigned key with SortKernel's order.
#pragma once

#include "server/protocol/kernel.h"

namespace gpuyard::server {

// An integer's key is its bits with `sign` flipped. A floating number's is `sign` plus or minus its
// magnitude, and that of every NaN is just above infinity's.
struct SortKeyFormat {
  uint64_t sign = 0;      // The sign bit, if there is one.
  uint64_t infinity = 0;  // Its bits, or 0 for integers.
};

inline SortKeyFormat SortKeyFormatOf(DType dtype) {
  if (IsUnsigned(dtype)) return {};
  const uint64_t sign = uint64_t{1} << (8 * DTypeSize(dtype) - 1);
  if (!IsFloating(dtype)) return {sign};
  const int exponent_bits = dtype == DType::kFloat16 ? 5 : dtype == DType::kFloat64 ? 11 : 8;
  return {sign, sign - (sign >> exponent_bits)};
}

}  // namespace gpuyard::server
