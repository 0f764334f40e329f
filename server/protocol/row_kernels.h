// Kernels that finish each row while it is in the cache. kernel.h has the rules for all kernels.
#pragma once

#include <optional>
#include <vector>

#include "server/protocol/map_kernel.h"

namespace gpuyard::server {

// A map whose program also reads totals of its own row, as softmax and the normalizations do. A row
// is the last `length` elements, which are whole axes of the map. The map has no reduction, cannot
// meet a DataFault, and never writes over an input.
struct RowKernel {
  static constexpr size_t kMaxTotals = 4;

  // The register `of`, reduced over the row. It is floating, and depends only on earlier totals.
  struct Total {
    Reduction::Op op = Reduction::Op::kSum;  // Or kMean, kMin or kMax.
    int32_t of = 0;

    bool operator==(const Total&) const = default;
  };

  MapKernel map;
  int64_t length = 1;
  // How many inputs the step has. The map reads total i as the buffer `buffers + i`, through one
  // input that has the dtype of `of` and sees a dense element for each row.
  int32_t buffers = 0;
  std::vector<Total> totals;

  bool operator==(const RowKernel&) const = default;
};

// Element (i, j) of a matrix is at offset + index . batch_strides + i * row_stride + j. No stride
// is negative.
struct AttentionRows {
  int64_t offset = 0;
  Strides batch_strides;
  int64_t row_stride = 0;

  bool operator==(const AttentionRows&) const = default;
};

// For each index of `batch`: softmax(scale Q K' + mask) V, with the softmax over the keys. The
// inputs are Q(queries, depth), K(keys, depth), V(keys, value_depth) and perhaps the mask. The
// dtype is float32 or a half type. Scores and sums are float32, though the weights may be rounded
// to the dtype. No size is 0.
struct AttentionKernel {
  static constexpr int64_t kMaxDepth = 256;

  using Rows = AttentionRows;

  DType dtype = DType::kFloat32;
  Shape batch;  // At least one dimension.
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t value_depth = 0;
  Rows q;
  Rows k;
  Rows v;
  // It covers the output's buffer once, so the heads can be written in any order of axes.
  Rows output;
  std::optional<Rows> mask;  // Of (queries, keys), in the dtype.
  double scale = 1;
  // A softmax is NaN if its scores have NaN or +infinity, or are all -infinity. With this, such a
  // query gives zeros, as exporters spell out for fully masked rows.
  bool zero_for_nan = false;
  bool allow_tf32 = false;
  // An element of the mask that is not 0 takes the place of its score, instead of being added to
  // it.
  bool mask_replaces = false;

  bool operator==(const AttentionKernel&) const = default;
};

}  // namespace gpuyard::server
