// libcublas: handles and matrix products, computed by OpenBLAS as work on the handle's stream.
#include <cblas.h>
#include <cublas_v2.h>
#include <omp.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>
#include <cstring>

#include "model/machine.h"
#include "model/streams.h"

using namespace standin;

namespace {

struct Handle : Resource {
  static constexpr char kKind[] = "cuBLAS handle";
  std::string Describe() const override { return "a cuBLAS handle"; }

  CUstream stream = nullptr;
  cublasMath_t math_mode = CUBLAS_DEFAULT_MATH;
  uintptr_t workspace = 0;
  size_t workspace_bytes = 0;
};

cublasStatus_t BlasCall(const char* name, const std::function<void()>& body) {
  switch (Call(name, body)) {
    case CUDA_SUCCESS:
      return CUBLAS_STATUS_SUCCESS;
    case CUDA_ERROR_INVALID_VALUE:
      return CUBLAS_STATUS_INVALID_VALUE;
    case CUDA_ERROR_NOT_SUPPORTED:
      return CUBLAS_STATUS_NOT_SUPPORTED;
    case CUDA_ERROR_NOT_INITIALIZED:
    case CUDA_ERROR_INVALID_HANDLE:
      return CUBLAS_STATUS_NOT_INITIALIZED;
    default:
      return CUBLAS_STATUS_EXECUTION_FAILED;
  }
}

// A batch of column-major matrices, as stored.
template <typename T>
struct Operand {
  const char* name;
  const T* address;
  int64_t leading, stride;
  cublasOperation_t operation = CUBLAS_OP_N;
  int64_t rows = 0, columns = 0;
  Access access;

  void SetShape(int64_t used_rows, int64_t used_columns) {
    Require(operation == CUBLAS_OP_N || operation == CUBLAS_OP_T || operation == CUBLAS_OP_C,
            Format("%s has an unknown operation", name));
    rows = operation == CUBLAS_OP_N ? used_rows : used_columns;
    columns = operation == CUBLAS_OP_N ? used_columns : used_rows;
    Require(leading >= std::max<int64_t>(1, rows),
            Format("the leading dimension of %s is %ld, but it has %ld rows (cuBLAS is "
                   "column-major)",
                   name, leading, rows));
    if (std::max(leading, columns) > INT_MAX || stride < 0) {
      Violation(CUDA_ERROR_NOT_SUPPORTED, "dimensions from 2^31 and negative strides");
    }
  }

  int64_t Span() const { return rows == 0 || columns == 0 ? 0 : (columns - 1) * leading + rows; }

  void Locate(int64_t batch, Access::Mode mode) {
    if (Span() == 0) return;
    const auto start = reinterpret_cast<uintptr_t>(address);
    Require(start % sizeof(T) == 0, Format("%s is misaligned", name));
    const bool has_gaps = Span() != rows * columns || (batch > 1 && stride > Span());
    access = DeviceAccess(name, start, ((batch - 1) * stride + Span()) * sizeof(T),
                          has_gaps ? Access::Mode::kSome : mode);
    RequireCurrent(*access.block);
  }

  T* Matrix(int64_t index) const {
    return access.block ? reinterpret_cast<T*>(access.Bytes()) + index * stride : nullptr;
  }

  CBLAS_TRANSPOSE Transpose() const { return operation == CUBLAS_OP_N ? CblasNoTrans : CblasTrans; }
};

// TF32 keeps ten bits of the mantissa.
std::vector<float> RoundToTf32(const float* values, int64_t count) {
  std::vector<float> rounded(values, values + count);
  for (float& value : rounded) {
    if (!std::isfinite(value)) continue;
    value = std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1fffU);
  }
  return rounded;
}

bool UsesTf32(const Handle& handle) {
  const char* allowed = std::getenv("NVIDIA_TF32_OVERRIDE");
  return (handle.math_mode & 0xf) == CUBLAS_TF32_TENSOR_OP_MATH &&
         ComputeCapability(handle.context->gpu) >= 80 &&
         (allowed == nullptr || std::strcmp(allowed, "0") != 0);
}

template <typename T>
struct Product {
  int64_t m, n, k, batch;
  Operand<T> a, b, c;
  T alpha = 0, beta = 0;
  bool tf32 = false;

  void Multiply(const T* left, const T* right, T* result) const {
    const auto gemm = [] {
      if constexpr (std::is_same_v<T, float>) {
        return cblas_sgemm;
      } else {
        return cblas_dgemm;
      }
    }();
    gemm(CblasColMajor, a.Transpose(), b.Transpose(), m, n, k, alpha, left, a.leading, right,
         b.leading, beta, result, c.leading);
  }

  void Run() const {
    const int threads = omp_get_max_threads();
    omp_set_num_threads(1);  // For this thread only.
    for (int64_t i = 0; i < batch; ++i) {
      if constexpr (std::is_same_v<T, float>) {
        if (tf32) {
          Multiply(RoundToTf32(a.Matrix(i), a.Span()).data(),
                   RoundToTf32(b.Matrix(i), b.Span()).data(), c.Matrix(i));
          continue;
        }
      }
      Multiply(a.Matrix(i), b.Matrix(i), c.Matrix(i));
    }
    omp_set_num_threads(threads);
  }
};

template <typename T>
T Scalar(const char* name, const T* pointer) {
  HostAccess(name, pointer, sizeof(T), Access::Mode::kRead);
  return *pointer;
}

template <typename T>
cublasStatus_t Gemm(const char* name, cublasHandle_t id, const T* alpha, const T* beta,
                    Product<T> product) {
  return BlasCall(name, [&] {
    const auto handle = Find<Handle>(id);
    const auto stream = FindStream(handle->stream);
    auto& [m, n, k, batch, a, b, c, scale, kept, tf32] = product;
    Require(std::min({m, n, k, batch}) >= 0, "a size is negative");
    a.SetShape(m, k);
    b.SetShape(k, n);
    c.SetShape(m, n);
    if (m == 0 || n == 0 || batch == 0) return;
    scale = Scalar("alpha", alpha);
    kept = Scalar("beta", beta);
    tf32 = UsesTf32(*handle);
    a.Locate(batch, Access::Mode::kRead);
    b.Locate(batch, Access::Mode::kRead);
    c.Locate(batch, Access::Mode::kWrite);
    Require(!c.access.ConflictsWith(a.access) && !c.access.ConflictsWith(b.access),
            "C overlaps A or B");
    Require(batch == 1 || c.stride >= (c.leading == m ? m * n : m), "the batch's results overlap");

    Access workspace;
    if (handle->workspace_bytes > 0) {
      workspace = DeviceAccess("the workspace", handle->workspace, handle->workspace_bytes,
                               Access::Mode::kWrite);
      for (const Operand<T>* operand : {&a, &b, &c}) {
        Require(!workspace.ConflictsWith(operand->access),
                Format("the workspace overlaps %s", operand->name));
      }
    }
    Launch(stream, &Totals::gemms,
           {.name = "a GEMM",
            .accesses = {a.access, b.access, c.access, workspace},
            .run = [product] { product.Run(); }});
  });
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* id) {
  return BlasCall(__func__,
                  [&] { Output(id) = Register<cublasHandle_t>(std::make_shared<Handle>()); });
}

cublasStatus_t cublasDestroy(cublasHandle_t id) {
  return BlasCall(__func__, [&] {
    AwaitContext(*Find<Handle>(id)->context);  // As the real one does.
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
    const auto handle = Find<Handle>(id);
    FindStream(stream);
    handle->stream = stream;
    handle->workspace_bytes = 0;
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t id, void* workspace, size_t size) {
  return BlasCall(__func__, [&] {
    const auto handle = Find<Handle>(id);
    const auto address = reinterpret_cast<uintptr_t>(workspace);
    Require(address % 256 == 0, "the workspace is not aligned to 256 bytes");
    if (size > 0) {
      RequireCurrent(*DeviceAccess("the workspace", address, size, Access::Mode::kWrite).block);
    }
    handle->workspace = address;
    handle->workspace_bytes = size;
  });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t id, cublasMath_t mode) {
  return BlasCall(__func__, [&] { Find<Handle>(id)->math_mode = mode; });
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

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define DEFINE_GEMMS(T, single, batched)                                                           \
  cublasStatus_t single(cublasHandle_t id, cublasOperation_t op_a, cublasOperation_t op_b,         \
                        int64_t m, int64_t n, int64_t k, const T* alpha, const T* a, int64_t lda,  \
                        const T* b, int64_t ldb, const T* beta, T* c, int64_t ldc) {               \
    return Gemm<T>(                                                                                \
        __func__, id, alpha, beta,                                                                 \
        {m, n, k, 1, {"A", a, lda, 0, op_a}, {"B", b, ldb, 0, op_b}, {"C", c, ldc, 0}});           \
  }                                                                                                \
  cublasStatus_t batched(cublasHandle_t id, cublasOperation_t op_a, cublasOperation_t op_b,        \
                         int64_t m, int64_t n, int64_t k, const T* alpha, const T* a, int64_t lda, \
                         long long stride_a, const T* b, int64_t ldb, long long stride_b,          \
                         const T* beta, T* c, int64_t ldc, long long stride_c, int64_t batch) {    \
    const Operand<T> left{"A", a, lda, stride_a, op_a};                                            \
    const Operand<T> right{"B", b, ldb, stride_b, op_b};                                           \
    return Gemm<T>(__func__, id, alpha, beta,                                                      \
                   {m, n, k, batch, left, right, {"C", c, ldc, stride_c}});                        \
  }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_GEMMS(float, cublasSgemm_64, cublasSgemmStridedBatched_64)
DEFINE_GEMMS(double, cublasDgemm_64, cublasDgemmStridedBatched_64)
