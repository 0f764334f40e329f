// Products in blocks that fit the caches, for convolutions and most MatMulKernels.
//
// A model's weights come packed. Any other right operand is packed a block at a time, just before
// it is used. The epilogue is applied in registers.
#pragma once

#include <absl/status/status.h>

#include <memory>

#include "server/worker/cpu/block_loops.h"
#include "server/worker/cpu/window.h"

namespace gpuyard::server {

// Makes the rows of a left operand that is not a row-major matrix. Each thread has its own.
class RowMaker {
 public:
  struct Rows {
    const std::byte* first;  // Null if they are all padding, and so add nothing.
    int64_t leading;
    std::span<const TermRun> runs;  // Empty if each row is one run.
  };

  virtual ~RowMaker() = default;

  // Chooses the columns for the calls that follow.
  virtual void Select(IndexRange terms) = 0;
  // Gives those columns of these rows, in the operand's dtype. It writes them densely at `to`,
  // unless it finds them evenly spaced in `a`.
  virtual Rows Make(const std::byte* a, IndexRange rows, std::byte* to) = 0;
};

// `count` times: C(m, n) = alpha A(m, k) B(k, n) + bias(n), and then the epilogue.
struct BlockedProduct {
  // Where one product finds its matrices. Those that it lacks are null.
  struct Matrices {
    const std::byte* a;
    const std::byte* b;
    const std::byte* bias;
    const std::byte* residual;
    std::byte* c;
  };

  // If `new_maker` gives null, A is row-major.
  absl::Status Run(absl::FunctionRef<Matrices(int64_t index)> locate,
                   absl::FunctionRef<std::unique_ptr<RowMaker>()> new_maker) const;

  DType dtype = DType::kFloat32;
  int64_t count = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t a_leading = 0;
  bool b_transposed = false;
  int64_t b_leading = 0;
  int64_t c_leading = 0;
  double alpha = 1;
  bool relu = false;
  bool b_packed = false;  // As kPackedColumns describes.
  // A's rows are made of runs of this many terms, which blocks should not straddle.
  int64_t run_terms = 0;
};

}  // namespace gpuyard::server
