// What a device can be asked to compute. The server works out all sizes and strides, so back ends
// hold no shape rules. Strides count elements, buffers are dense and 256-byte aligned, and no
// kernel has an empty output. Counts may pass 2^31. No multiply-add is fused, outside of products.
#pragma once

#include <array>
#include <cstdint>
#include <variant>
#include <vector>

#include "common/window_rules.h"
#include "server/protocol/axis_kernels.h"
#include "server/protocol/map_kernel.h"
#include "server/protocol/row_kernels.h"

namespace gpuyard::server {

inline constexpr int64_t kBufferAlignment = 256;

constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

constexpr int64_t DivideUp(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

// What a tensor takes as a buffer. Even an empty one has an address of its own.
constexpr int64_t BufferBytes(int64_t bytes) {
  return RoundUp(bytes > 0 ? bytes : 1, kBufferAlignment);
}

constexpr bool IsHalf(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }
constexpr bool IsFloating(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat64 || IsHalf(dtype);
}

// A mistake in a job's data. The kernel that meets it stays within its buffers.
struct DataFault {
  enum class Kind : uint8_t { kDivisionByZero, kIndexOutOfRange };

  Kind kind = Kind::kDivisionByZero;
  int32_t node = 0;
};

// Element (i, j) of a matrix is at i * leading + j, or at j * leading + i if it is transposed.
// `leading` is at least the length of what is contiguous.
struct MatrixView {
  int64_t offset = 0;
  bool transposed = false;
  int64_t leading = 0;
  Strides batch_strides;  // None is negative.
};

// What a product or a convolution does after its bias. A half type may be rounded in between.
struct Epilogue {
  bool has_residual = false;  // The step's last input is added. It is laid out as the output is.
  bool relu = false;          // Last. NaN stays NaN.

  bool operator==(const Epilogue&) const = default;
};

// Float32 weights that are packed for a CPU lie as [columns / kPackedColumns, terms,
// kPackedColumns], with any values after the last column. No other device is given them.
inline constexpr int64_t kPackedColumns = 16;

// For each index of `batch`: C(m, n) = alpha A(m, k) B(k, n) + bias(n), with C dense. The dtype is
// floating, and half types accumulate in float32. `k` is at least 1.
struct MatMulKernel {
  DType dtype = DType::kFloat32;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Shape batch;  // At least one dimension.
  MatrixView a;
  MatrixView b;
  double alpha = 1;
  bool has_bias = false;  // The third input.
  bool allow_tf32 = false;
  Epilogue epilogue;
  bool packed = false;  // B is packed, so only its offset and batch strides count.
};

// Depth, height and width. With fewer dimensions the first ones keep their defaults.
using Window = std::array<WindowAxis, 3>;

// Such as Volume(window, &WindowAxis::taps).
inline int64_t Volume(const Window& window, int64_t WindowAxis::* size) {
  return window[0].*size * window[1].*size * window[2].*size;
}

// x[batch, in_channels, input...], w[out_channels, in_channels / groups, taps...] and perhaps
// bias[out_channels] give y[batch, out_channels, output...]. Dtypes as for products. No size is 0.
struct ConvKernel {
  DType dtype = DType::kFloat32;
  int64_t batch = 0;
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  int64_t groups = 1;
  Window window;
  bool has_bias = false;
  bool allow_tf32 = false;
  // Then x, w and y each have their second axis last. The planner sets it for every back end.
  bool channels_last = false;
  Epilogue epilogue;
  bool packed = false;  // There is one group, and w is packed with a filter in each column.

  bool operator==(const ConvKernel&) const = default;
};

// x[planes, input..., channels] gives y[planes, output..., channels]. A window with no tap inside
// the input gives the dtype's lowest value (-infinity if it has one), the index -1, or 0 / its
// count.
struct PoolKernel {
  enum class Op : uint8_t {
    kMax,                 // Floating and 8-bit dtypes. NaN if the window has one.
    kMaxIndex,            // As int64: the position in all of x of the window's first maximum.
    kAverage,             // Floating dtypes. It counts the taps inside the input,
    kAverageWithPadding,  // and this one those in the padding too.
  };

  Op op = Op::kMax;
  DType dtype = DType::kFloat32;
  int64_t planes = 0;
  Window window;
  bool column_major = false;  // For kMaxIndex: within a plane, the first axis counts fastest.
  int64_t channels = 1;       // It is 1 for kMaxIndex.

  bool operator==(const PoolKernel&) const = default;
};

// data[outer, length, row] and indices[count] give [outer, count, row]. A negative index counts
// from the end. One out of range is a kIndexOutOfRange, and reads nothing. `length` may be 0.
struct GatherKernel {
  DType index_dtype = DType::kInt64;  // Or int32.
  int64_t outer = 0;
  int64_t length = 0;
  int64_t count = 0;
  int64_t row_bytes = 0;
  int32_t node = 0;

  bool operator==(const GatherKernel&) const = default;
};

// Each of the output's `outer` rows is that row of each input in turn. No input is empty, and there
// may be any number.
struct ConcatKernel {
  int64_t outer = 0;
  std::vector<int64_t> row_bytes;

  bool operator==(const ConcatKernel&) const = default;
};

// Philox4x32-10. Block i, with the counter (low word of i, high word of i, the launch's iteration,
// stream), gives four float32s (the top 24 bits of each word) or two float64s (the top 53 bits of
// each pair, high word first). Each fraction u becomes min(low + scale * u, highest).
struct RandomUniformKernel {
  DType dtype = DType::kFloat32;  // Or float64.
  int64_t count = 0;
  double low = 0;
  double scale = 1;
  double highest = 1;
  uint64_t seed = 0;
  bool add_nonce = false;  // The key is seed + the job's nonce.
  uint32_t stream = 0;

  bool operator==(const RandomUniformKernel&) const = default;
};

struct CopyKernel {
  // A kPeer copy runs on the GPU that receives it, and its input is in another GPU's memory.
  enum class Direction : uint8_t { kUpload, kDownload, kWithin, kPeer };

  Direction direction = Direction::kWithin;
  int64_t bytes = 0;
};

// Says that the output's contents are no longer needed, so its pages may go back to the system.
struct DiscardKernel {
  int64_t bytes = 0;
};

using Kernel = std::variant<CopyKernel, DiscardKernel, MapKernel, MatMulKernel, ConvKernel,
                            PoolKernel, GatherKernel, ConcatKernel, RandomUniformKernel, RowKernel,
                            AttentionKernel, ScanKernel, SortKernel, ScatterKernel>;

}  // namespace gpuyard::server
