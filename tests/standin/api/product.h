// What cuBLAS and cuBLASLt share: handles, and products that OpenBLAS computes as work on a stream.
#pragma once

#include <cublas_v2.h>

#include "model/streams.h"

namespace standin {

struct BlasHandle : Resource {
  static constexpr char kKind[] = "cuBLAS handle";
  std::string Describe() const override { return "a cuBLAS handle"; }

  CUstream stream = nullptr;
  cublasMath_t math_mode = CUBLAS_DEFAULT_MATH;
  const void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

// Like Call, with cuBLAS's errors.
cublasStatus_t BlasCall(const char* name, const std::function<void()>& body);

// A batch of column-major matrices, as stored.
struct Operand {
  const void* address = nullptr;
  cudaDataType type = CUDA_R_32F;
  int64_t leading = 0;
  int64_t stride = 0;
  cublasOperation_t operation = CUBLAS_OP_N;
};

// C = alpha op(A) op(B) + beta C + bias, where the bias has an element for each row.
struct Product {
  int64_t m = 0, n = 0, k = 0, batch = 1;
  Operand a, b, c;
  const void* alpha = nullptr;
  const void* beta = nullptr;
  const void* bias = nullptr;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  const void* addend = nullptr;  // What beta scales, if that is not C itself.
  bool relu = false;
  // Whether a long sum may be split into parts that are rounded to C's type.
  bool rounds_partial_sums = true;
  const void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

// Whether the current GPU has a kernel for these types and sizes.
bool IsSupported(const Product& product);
void QueueProduct(const Product& product, CUstream stream);

}  // namespace standin
