#include "server/worker/cuda/blas.h"

#include "common/status_macros.h"
#include "server/protocol/strides.h"
#include "server/worker/cuda/stream.h"

namespace gpuyard::server {

absl::StatusOr<std::unique_ptr<Blas>> Blas::Create(const Driver& driver, const Toolkit& toolkit,
                                                   CUstream stream) {
  const Cublas& cublas = toolkit.cublas;
  std::unique_ptr<Blas> blas(new Blas(driver, cublas, stream));
  // The sizes that NVIDIA recommends.
  const size_t workspace_bytes = size_t{toolkit.target_architecture >= 90 ? 32U : 4U} << 20;
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuMemAlloc, &blas->workspace_, workspace_bytes));
  RETURN_IF_ERROR(GPUYARD_CALL(cublas, cublasCreate, &blas->handle_));
  RETURN_IF_ERROR(GPUYARD_CALL(cublas, cublasSetMathMode, blas->handle_, CUBLAS_DEFAULT_MATH));
  // In this order, since setting the stream resets the workspace.
  RETURN_IF_ERROR(GPUYARD_CALL(cublas, cublasSetStream, blas->handle_, stream));
  RETURN_IF_ERROR(GPUYARD_CALL(cublas, cublasSetWorkspace, blas->handle_,
                               reinterpret_cast<void*>(blas->workspace_), workspace_bytes));
  return blas;
}

Blas::~Blas() {
  if (handle_ != nullptr) cublas_.cublasDestroy(handle_);
  if (workspace_ != 0) driver_.cuMemFree(workspace_);
}

absl::Status Blas::Multiply(const MatMulKernel& kernel, const Launch& launch) {
  if (kernel.k == 0) {
    const int64_t count = ElementCount(kernel.batch) * kernel.m * kernel.n;
    return GPUYARD_CALL(driver_, cuMemsetD8Async, DevicePointer(launch.output), 0,
                        count * DTypeSize(kernel.dtype), stream_);
  }
  if (kernel.dtype == DType::kFloat32) {
    return MultiplyAs<float>(kernel, launch, cublas_.cublasSgemm_64,
                             cublas_.cublasSgemmStridedBatched_64);
  }
  return MultiplyAs<double>(kernel, launch, cublas_.cublasDgemm_64,
                            cublas_.cublasDgemmStridedBatched_64);
}

// cuBLAS is column-major, so it sees our matrices transposed, and is asked for C' = B' A'. It takes
// the innermost batch dimension, and a loop takes any others.
template <typename T, typename Gemm, typename BatchedGemm>
absl::Status Blas::MultiplyAs(const MatMulKernel& kernel, const Launch& launch, Gemm gemm,
                              BatchedGemm batched_gemm) {
  const T one = 1;
  const T zero = 0;
  const auto& [dtype, m, n, k, batch, a_strides, b_strides] = kernel;
  const int64_t inner = batch.back();
  for (int64_t i = 0; i < ElementCount(batch); i += inner) {
    const T* a = reinterpret_cast<const T*>(launch.inputs[0]) + ViewOffset(batch, a_strides, i);
    const T* b = reinterpret_cast<const T*>(launch.inputs[1]) + ViewOffset(batch, b_strides, i);
    T* c = reinterpret_cast<T*>(launch.output) + i * m * n;
    const cublasStatus_t result =
        inner == 1
            ? gemm(handle_, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, b, n, a, k, &zero, c, n)
            : batched_gemm(handle_, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, b, n, b_strides.back(),
                           a, k, a_strides.back(), &zero, c, n, m * n, inner);
    RETURN_IF_ERROR(cublas_.Check(result, "cuBLAS's GEMM"));
  }
  return absl::OkStatus();
}

}  // namespace gpuyard::server
