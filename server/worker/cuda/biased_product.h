#pragma once

#include <memory>

#include "server/worker/cuda/blas.h"

namespace gpuyard::server {

// A product to which cuBLASLt adds the bias as it stores the result, which saves two passes over
// it.
class BiasedProduct {
 public:
  // Null if cuBLASLt has no kernel for it, or is not to be trusted with it.
  static std::unique_ptr<BiasedProduct> Create(Blas& blas, const MatMulKernel& kernel);
  BiasedProduct(const BiasedProduct&) = delete;
  ~BiasedProduct();

  cublasStatus_t Run(const Launch& launch, CUstream stream);

 private:
  BiasedProduct(Blas& blas, MatMulKernel kernel)
      : blas_(blas), cublas_(blas.library()), kernel_(std::move(kernel)) {}

  absl::Status Describe();
  absl::Status ChooseAlgorithm();
  template <typename T>
  cublasStatus_t Set(cublasLtMatmulDescAttributes_t attribute, T value);

  Blas& blas_;
  const Cublas& cublas_;
  const MatMulKernel kernel_;
  cublasLtMatmulDesc_t operation_ = nullptr;
  cublasLtMatrixLayout_t a_ = nullptr;
  cublasLtMatrixLayout_t b_ = nullptr;
  cublasLtMatrixLayout_t c_ = nullptr;
  cublasLtMatmulAlgo_t algorithm_{};
};

}  // namespace gpuyard::server
