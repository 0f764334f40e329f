// Products through cuBLAS. It is column-major, so it sees our matrices transposed, and is asked for
// C' = B' A'.
#pragma once

#include <memory>

#include "server/worker/cuda/gpu.h"

namespace gpuyard::server {

// A product whose result is a view too, though never a transposed one. With `has_bias`, the product
// is added to what C holds.
struct Product : MatMulKernel {
  MatrixView c;
};

struct ProductBuffers {
  const std::byte* a = nullptr;
  const std::byte* b = nullptr;
  std::byte* c = nullptr;
};

// How cuBLAS is told of a product's types. Alpha and beta have the type `scale`.
struct BlasTypes {
  cudaDataType data;
  cudaDataType scale;
  cublasComputeType_t compute;
};

// Alpha or beta, in the form that a product of this dtype takes.
class BlasScale {
 public:
  BlasScale(DType dtype, double value) : bits_(ValueBits(dtype, value)) {}
  const void* get() const { return &bits_; }

 private:
  int64_t bits_;
};

inline cublasOperation_t BlasOperation(const MatrixView& view) {
  return view.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// Whether cuBLAS did nothing, as it has no kernel for what it was asked.
inline bool IsRefusal(cublasStatus_t result) {
  return result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_ARCH_MISMATCH;
}

// The compute lane's handle.
class Blas {
 public:
  static absl::StatusOr<std::unique_ptr<Blas>> Create(Gpu& gpu, const Toolkit& toolkit);
  ~Blas();

  const Cublas& library() const { return cublas_; }
  // cuBLAS documents that its handle can serve as cuBLASLt's.
  cublasLtHandle_t lt_handle() const { return reinterpret_cast<cublasLtHandle_t>(handle_); }
  std::span<std::byte> workspace() const {
    return {workspace_memory_, workspace_memory_ + workspace_.bytes()};
  }
  BlasTypes TypesOf(const MatMulKernel& kernel) const;

  // What cuBLAS refuses, such as bfloat16 on an old card, runs on a simple generated kernel.
  absl::Status Multiply(Lane lane, const Product& product, ProductBuffers buffers);

 private:
  Blas(Gpu& gpu, const Toolkit& toolkit);

  // These take one axis of the batch. The buffers point at its first matrices.
  cublasStatus_t MultiplyByCublas(const Product& product, size_t axis, ProductBuffers buffers);
  absl::Status MultiplySimply(const Product& product, size_t axis, ProductBuffers buffers);

  Gpu& gpu_;
  const Cublas& cublas_;
  const int architecture_;
  Workspace workspace_;
  std::byte* workspace_memory_ = nullptr;
  cublasHandle_t handle_ = nullptr;
};

}  // namespace gpuyard::server
