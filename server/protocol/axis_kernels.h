// Kernels that scan, sort or scatter along one axis. kernel.h has the rules for all kernels.
#pragma once

#include <cstdint>

#include "gpuyard/shape.h"

namespace gpuyard::server {

// The running sums or products along the middle axis of x[outer, length, inner], each with its own
// element. Floating dtypes accumulate in float64, and integers wrap.
struct ScanKernel {
  enum class Op : uint8_t { kSum, kProduct };

  Op op = Op::kSum;
  DType dtype = DType::kFloat32;  // Any but bool.
  int64_t outer = 0;
  int64_t length = 0;
  int64_t inner = 1;

  bool operator==(const ScanKernel&) const = default;
};

// x[rows, length] gives, as int64 [rows, length], the positions of each row's elements in sorted
// order. Equal elements keep their order, the two zeros are equal, and NaN is the greatest value.
// Only the first `needed` of each row are defined. The rest of the output is the kernel's work
// space.
struct SortKernel {
  // With this limit, an element of the output has room for two positions.
  static constexpr int64_t kMaxLength = int64_t{1} << 31;

  DType dtype = DType::kFloat32;  // Any but bool.
  int64_t rows = 0;
  int64_t length = 0;
  int64_t needed = 0;
  bool descending = false;

  bool operator==(const SortKernel&) const = default;
};

// data[length, row], int64 indices[count] and updates[count, row] give the data with each row of
// the updates merged in at its index, as if one after another. An index that is negative or too
// large is a kIndexOutOfRange, and writes nothing. A fourth input has, as int64, a stable order
// that brings equal indices together, so that a device can merge in parallel and still always give
// the same result. Sums and products accumulate as a scan's do, and do not take bool.
struct ScatterKernel {
  enum class Op : uint8_t { kReplace, kAdd, kMul, kMin, kMax };

  Op op = Op::kReplace;
  DType dtype = DType::kFloat32;
  int64_t length = 0;
  int64_t count = 0;
  int64_t row = 1;
  int32_t node = 0;

  bool operator==(const ScatterKernel&) const = default;
};

}  // namespace gpuyard::server
