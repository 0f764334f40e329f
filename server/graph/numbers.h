// Single elements of any dtype, for constants and for shape arithmetic.
#pragma once

#include <bit>
#include <cstdint>

#include "gpuyard/tensor.h"

namespace gpuyard::server {

// A floating dtype uses `real`, and any other `integer`, in which a uint64 wraps.
struct Number {
  int64_t integer = 0;
  double real = 0;

  // By its bits, so that -0 differs from 0 and a NaN equals itself.
  bool operator==(const Number& other) const {
    return integer == other.integer &&
           std::bit_cast<int64_t>(real) == std::bit_cast<int64_t>(other.real);
  }
};

Number ElementAt(const std::byte* elements, DType dtype, int64_t index);

// As ElementOp::kCast does it.
Number Convert(Number number, DType from, DType to);

uint16_t ToBFloat16(double number);

}  // namespace gpuyard::server
