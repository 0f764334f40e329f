#include "server/worker/cuda/fused_product.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <limits>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

// Its heuristics have chosen kernels that then fail on less aligned matrices, and on vectors.
bool SuitsCublasLt(const MatMulKernel& kernel) {
  const auto is_plain = [&](int64_t elements) {
    return elements * DTypeSize(kernel.dtype) % kPackBytes == 0 &&
           elements <= std::numeric_limits<int32_t>::max();
  };
  return ElementCount(kernel.batch) == 1 && std::min({kernel.m, kernel.n, kernel.k}) > 1 &&
         std::max(kernel.m, kernel.k) <= std::numeric_limits<int32_t>::max() &&
         std::ranges::all_of(std::array{kernel.a.offset, kernel.a.leading, kernel.b.offset,
                                        kernel.b.leading, kernel.n},
                             is_plain);
}

class FusedProduct {
 public:
  FusedProduct(Blas& blas, MatMulKernel kernel)
      : blas_(blas), cublas_(blas.library()), kernel_(std::move(kernel)) {}
  FusedProduct(const FusedProduct&) = delete;
  ~FusedProduct();

  absl::Status Describe();
  absl::Status ChooseAlgorithm();
  cublasStatus_t Run(const Launch& launch, double scale, CUstream stream);

 private:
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

FusedProduct::~FusedProduct() {
  for (cublasLtMatrixLayout_t layout : {a_, b_, c_}) {
    if (layout != nullptr) cublas_.cublasLtMatrixLayoutDestroy(layout);
  }
  if (operation_ != nullptr) cublas_.cublasLtMatmulDescDestroy(operation_);
}

template <typename T>
cublasStatus_t FusedProduct::Set(cublasLtMatmulDescAttributes_t attribute, T value) {
  return cublas_.cublasLtMatmulDescSetAttribute(operation_, attribute,
                                                static_cast<const void*>(&value), sizeof(T));
}

absl::Status FusedProduct::Describe() {
  const BlasTypes types = blas_.TypesOf(kernel_);
  RETURN_IF_ERROR(
      GPUYARD_CALL(cublas_, cublasLtMatmulDescCreate, &operation_, types.compute, types.scale));
  uint32_t epilogue = kernel_.has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  if (kernel_.epilogue.relu) {
    epilogue = kernel_.has_bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  }
  for (const cublasStatus_t result :
       {Set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, BlasOperation(kernel_.b)),
        Set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, BlasOperation(kernel_.a)),
        Set<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue),
        // The heuristic looks only at its alignment, which is that of any buffer.
        Set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                         kernel_.has_bias ? blas_.workspace().data() : nullptr)}) {
    RETURN_IF_ERROR(cublas_.Check(result, "cublasLtMatmulDescSetAttribute"));
  }
  const auto lay_out = [&](cublasLtMatrixLayout_t& layout, const MatrixView& view, int64_t rows,
                           int64_t columns) {
    if (view.transposed) std::swap(rows, columns);
    // Its rows are our columns.
    return GPUYARD_CALL(cublas_, cublasLtMatrixLayoutCreate, &layout, types.data, columns, rows,
                        view.leading);
  };
  RETURN_IF_ERROR(lay_out(a_, kernel_.a, kernel_.m, kernel_.k));
  RETURN_IF_ERROR(lay_out(b_, kernel_.b, kernel_.k, kernel_.n));
  return lay_out(c_, {.leading = kernel_.n}, kernel_.m, kernel_.n);
}

absl::Status FusedProduct::ChooseAlgorithm() {
  cublasLtMatmulPreference_t preference = nullptr;
  RETURN_IF_ERROR(GPUYARD_CALL(cublas_, cublasLtMatmulPreferenceCreate, &preference));
  const absl::Cleanup destroy = [&] { cublas_.cublasLtMatmulPreferenceDestroy(preference); };
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return GPUYARD_CALL(cublas_, cublasLtMatmulPreferenceSetAttribute, preference, attribute,
                        &value, sizeof value);
  };
  RETURN_IF_ERROR(
      prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{blas_.workspace().size()}));
  if (IsHalf(kernel_.dtype)) {
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
  }
  for (const auto matrix :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    RETURN_IF_ERROR(prefer(matrix, uint32_t{kPackBytes}));
  }
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  RETURN_IF_ERROR(GPUYARD_CALL(cublas_, cublasLtMatmulAlgoGetHeuristic, blas_.lt_handle(),
                               operation_, b_, a_, c_, c_, preference, 1, &best, &found));
  algorithm_ = best.algo;
  return cublas_.Check(found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : best.state, "the heuristic");
}

cublasStatus_t FusedProduct::Run(const Launch& launch, double scale, CUstream stream) {
  if (kernel_.has_bias) {
    const cublasStatus_t set =
        Set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, launch.inputs[2]);
    if (set != CUBLAS_STATUS_SUCCESS) return set;
  }
  const bool has_residual = kernel_.epilogue.has_residual;
  const BlasScale alpha(kernel_.dtype, kernel_.alpha * scale);
  const BlasScale beta(kernel_.dtype, has_residual ? 1 : 0);
  const int64_t size = DTypeSize(kernel_.dtype);
  return cublas_.cublasLtMatmul(
      blas_.lt_handle(), operation_, alpha.get(), launch.inputs[1] + kernel_.b.offset * size, b_,
      launch.inputs[0] + kernel_.a.offset * size, a_, beta.get(),
      has_residual ? launch.inputs.back() : launch.output, c_, launch.output, c_, &algorithm_,
      blas_.workspace().data(), blas_.workspace().size(), stream);
}

}  // namespace

LibraryKernel MakeFusedProduct(Gpu& gpu, Blas& blas, const MatMulKernel& kernel) {
  if (!SuitsCublasLt(kernel)) return nullptr;
  auto product = std::make_shared<FusedProduct>(blas, kernel);
  if (!product->Describe().ok() || !product->ChooseAlgorithm().ok()) return nullptr;
  return [&gpu, &blas, product](const Launch& launch, double scale) {
    const cublasStatus_t result = product->Run(launch, scale, gpu.StreamOf(launch.lane).handle());
    if (IsRefusal(result)) return absl::UnimplementedError("cuBLASLt refused the product");
    return blas.library().Check(result, "cublasLtMatmul");
  };
}

}  // namespace gpuyard::server
