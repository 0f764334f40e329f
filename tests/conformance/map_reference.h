// Builds MapKernels, and works out what they should give one element at a time.
#pragma once

#include "tests/conformance/numbers.h"

namespace gpuyard::server {

// A kernel with its input buffers. Methods return registers, and inputs must be added first.
struct MapCase {
  explicit MapCase(Shape shape) : kernel{.shape = std::move(shape)} {}

  int32_t Dense(Array data);
  int32_t Scalar(DType dtype, Number value);
  int32_t View(Array data, Strides strides, int64_t offset = 0);
  int32_t Position(Strides strides, int64_t offset = 0);

  int32_t Constant(DType dtype, Number value);
  int32_t Cast(int32_t a, DType to);
  int32_t Apply(ElementOp op, int32_t a, int32_t b = -1, int32_t c = -1);
  // choices[i], where the int32 register `index` holds i. So one generated kernel tests many ops.
  int32_t Select(int32_t index, const std::vector<int32_t>& choices);

  // Sums, means and products are not rounded, and every op of the program must be exact.
  Numbers Expected() const;

  MapKernel kernel;
  std::vector<Array> buffers;

 private:
  int32_t Append(const Instruction& instruction);
};

constexpr bool IsExact(ElementOp op, DType dtype) {
  return !IsFloating(dtype) || (op != ElementOp::kPow && op < ElementOp::kExp);
}

// A unary or binary op on operands of this dtype. An inexact one's result is not rounded.
Number Evaluate(ElementOp op, DType dtype, Number a, Number b);
Number CastValue(DType from, DType to, Number value);

}  // namespace gpuyard::server
