// libcublas: handles and matrix products.
#include "api/product.h"

using namespace standin;

namespace {

cublasStatus_t Gemm(const char* name, cublasHandle_t id, cublasGemmAlgo_t algorithm,
                    Product product) {
  return BlasCall(name, [&] {
    const auto handle = Find<BlasHandle>(id);
    Require(algorithm == CUBLAS_GEMM_DEFAULT, "only the default algorithm is modelled");
    constexpr int kWideSums = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    if ((handle->math_mode & ~kWideSums) == CUBLAS_TF32_TENSOR_OP_MATH &&
        product.c.type == CUDA_R_32F && product.compute == CUBLAS_COMPUTE_32F) {
      product.compute = CUBLAS_COMPUTE_32F_FAST_TF32;
    }
    product.rounds_partial_sums = (handle->math_mode & kWideSums) == 0;
    product.workspace = handle->workspace;
    product.workspace_bytes = handle->workspace_bytes;
    QueueProduct(product, handle->stream);
  });
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* id) {
  return BlasCall(__func__,
                  [&] { Output(id) = Register<cublasHandle_t>(std::make_shared<BlasHandle>()); });
}

cublasStatus_t cublasDestroy(cublasHandle_t id) {
  return BlasCall(__func__, [&] {
    AwaitContext(*Find<BlasHandle>(id)->context);  // As the real one does.
    Unregister(id);
  });
}

cublasStatus_t cublasGetVersion(cublasHandle_t /*id*/, int* version) {
  if (version == nullptr) return CUBLAS_STATUS_INVALID_VALUE;
  *version = CUBLAS_VERSION;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t id, cudaStream_t stream) {
  return BlasCall(__func__, [&] {
    const auto handle = Find<BlasHandle>(id);
    FindStream(stream);
    handle->stream = stream;
    handle->workspace_bytes = 0;
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t id, void* workspace, size_t size) {
  return BlasCall(__func__, [&] {
    const auto handle = Find<BlasHandle>(id);
    const auto address = reinterpret_cast<uintptr_t>(workspace);
    Require(address % 256 == 0, "the workspace is not aligned to 256 bytes");
    if (size > 0) {
      RequireCurrent(*DeviceAccess("the workspace", address, size, Access::Mode::kWrite).block);
    }
    handle->workspace = workspace;
    handle->workspace_bytes = size;
  });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t id, cublasMath_t mode) {
  return BlasCall(__func__, [&] { Find<BlasHandle>(id)->math_mode = mode; });
}

const char* cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return "the handle is not initialised";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "an argument is invalid";
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return "the operation is not supported";
    case CUBLAS_STATUS_EXECUTION_FAILED:
      return "the work failed on the GPU";
    default:
      return "unknown status";
  }
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t id, cublasOperation_t on_a, cublasOperation_t on_b,
                               int64_t m, int64_t n, int64_t k, const void* alpha, const void* a,
                               cudaDataType a_type, int64_t lda, const void* b, cudaDataType b_type,
                               int64_t ldb, const void* beta, void* c, cudaDataType c_type,
                               int64_t ldc, cublasComputeType_t compute,
                               cublasGemmAlgo_t algorithm) {
  return Gemm(__func__, id, algorithm,
              {m,
               n,
               k,
               1,
               {a, a_type, lda, 0, on_a},
               {b, b_type, ldb, 0, on_b},
               {c, c_type, ldc},
               alpha,
               beta,
               nullptr,
               compute});
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t id, cublasOperation_t on_a, cublasOperation_t on_b, int64_t m, int64_t n,
    int64_t k, const void* alpha, const void* a, cudaDataType a_type, int64_t lda,
    long long a_stride, const void* b, cudaDataType b_type, int64_t ldb, long long b_stride,
    const void* beta, void* c, cudaDataType c_type, int64_t ldc, long long c_stride, int64_t batch,
    cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  const Operand left = {a, a_type, lda, a_stride, on_a};
  const Operand right = {b, b_type, ldb, b_stride, on_b};
  const Operand result = {c, c_type, ldc, c_stride};
  return Gemm(__func__, id, algorithm,
              {m, n, k, batch, left, right, result, alpha, beta, nullptr, compute});
}
