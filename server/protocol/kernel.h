// What a device can be asked to compute. The server works out all sizes and strides, so back ends
// hold no shape rules. Strides count elements, buffers are dense and 256-byte aligned, and no
// kernel has an empty output.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "gpuyard/shape.h"

namespace gpuyard::server {

using Strides = std::vector<int64_t>;

inline constexpr int64_t kBufferAlignment = 256;

constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

enum class ElementOp : uint8_t { kAdd, kSub, kMul, kDiv, kNeg };

// Operands are registers: first the kernel's inputs, then each instruction's result. A unary op
// repeats its operand.
struct Instruction {
  ElementOp op = ElementOp::kAdd;
  int32_t a = 0;
  int32_t b = 0;
};

// Stores the last instruction's result for each element. The output may be a dense input.
struct ElementwiseKernel {
  // Keeps a GPU kernel's parameters under 4 KiB.
  static constexpr size_t kMaxInputs = 16;

  DType dtype = DType::kFloat32;
  Shape shape;                   // At least one dimension.
  std::vector<Strides> strides;  // For each input; 0 where it is broadcast.
  std::vector<Instruction> program;
};

// For each index of `batch`: C(m, n) = A(m, k) B(k, n), row-major. `k` may be 0.
struct MatMulKernel {
  DType dtype = DType::kFloat32;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Shape batch;  // At least one dimension.
  Strides a_strides;
  Strides b_strides;
};

// Philox4x32-10. Block i, with the counter (i, 0), gives four float32s (the top 24 bits of each
// word) or two float64s (the top 53 bits of each pair, high word first). Each fraction u becomes
// min(low + scale * u, highest), with no fused multiply-add.
struct RandomUniformKernel {
  DType dtype = DType::kFloat32;
  int64_t count = 0;
  double low = 0;
  double scale = 1;
  double highest = 1;
  uint64_t seed = 0;
  bool add_nonce = false;  // The key is seed + the job's nonce.
};

// Gathers elements into a dense output.
struct StridedCopyKernel {
  int64_t element_bytes = 0;
  int64_t offset = 0;
  Shape shape;  // At least one dimension.
  Strides strides;
};

struct CopyKernel {
  enum class Direction : uint8_t { kUpload, kDownload, kWithin };

  Direction direction = Direction::kWithin;
  int64_t bytes = 0;
};

// Says that the output's contents are no longer needed, so its pages may go back to the system.
struct DiscardKernel {
  int64_t bytes = 0;
};

using Kernel = std::variant<CopyKernel, DiscardKernel, ElementwiseKernel, MatMulKernel,
                            RandomUniformKernel, StridedCopyKernel>;

}  // namespace gpuyard::server
