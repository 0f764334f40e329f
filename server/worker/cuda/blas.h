#pragma once

#include <memory>

#include "server/worker/backend.h"
#include "server/worker/cuda/libraries.h"

namespace gpuyard::server {

// Products through cuBLAS, on one stream. Not thread-safe.
class Blas {
 public:
  static absl::StatusOr<std::unique_ptr<Blas>> Create(const Driver& driver, const Toolkit& toolkit,
                                                      CUstream stream);
  ~Blas();

  absl::Status Multiply(const MatMulKernel& kernel, const Launch& launch);

 private:
  Blas(const Driver& driver, const Cublas& cublas, CUstream stream)
      : driver_(driver), cublas_(cublas), stream_(stream) {}

  template <typename T, typename Gemm, typename BatchedGemm>
  absl::Status MultiplyAs(const MatMulKernel& kernel, const Launch& launch, Gemm gemm,
                          BatchedGemm batched_gemm);

  const Driver& driver_;
  const Cublas& cublas_;
  CUstream stream_;
  cublasHandle_t handle_ = nullptr;
  CUdeviceptr workspace_ = 0;
};

}  // namespace gpuyard::server
