#include "api/product.h"

#include <cblas.h>
#include <omp.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>
#include <cstring>

#include "model/floats.h"
#include "model/machine.h"

namespace standin {
namespace {

constexpr int64_t kShortestSplitSum = 256;

bool UsesTf32(const Product& product) {
  const char* allowed = std::getenv("NVIDIA_TF32_OVERRIDE");
  return product.compute == CUBLAS_COMPUTE_32F_FAST_TF32 &&
         ComputeCapability(CurrentContext().gpu) >= 80 &&
         (allowed == nullptr || std::strcmp(allowed, "0") != 0);
}

// An operand whose shape has been checked.
struct Matrices : Operand {
  Matrices(const char* name, const Operand& operand, int64_t used_rows, int64_t used_columns)
      : Operand(operand),
        name(name),
        rows(operation == CUBLAS_OP_N ? used_rows : used_columns),
        columns(operation == CUBLAS_OP_N ? used_columns : used_rows) {
    Require(operation == CUBLAS_OP_N || operation == CUBLAS_OP_T || operation == CUBLAS_OP_C,
            Format("%s has an unknown operation", name));
    Require(leading >= std::max<int64_t>(1, rows),
            Format("the leading dimension of %s is %ld, but it has %ld rows (cuBLAS is "
                   "column-major)",
                   name, leading, rows));
    if (stride < 0) Violation(CUDA_ERROR_NOT_SUPPORTED, "negative strides are not modelled");
  }

  int64_t Span() const { return rows == 0 || columns == 0 ? 0 : (columns - 1) * leading + rows; }

  void Locate(int64_t batch, Access::Mode mode) {
    if (Span() == 0) return;
    const auto start = reinterpret_cast<uintptr_t>(address);
    Require(start % SizeOf(type) == 0, Format("%s is misaligned", name));
    const bool has_gaps = Span() != rows * columns || (batch > 1 && stride > Span());
    access = DeviceAccess(name, start, ((batch - 1) * stride + Span()) * SizeOf(type),
                          has_gaps ? Access::Mode::kSome : mode);
    RequireCurrent(*access.block);
  }

  std::byte* At(int64_t matrix, int64_t row = 0, int64_t column = 0) const {
    if (!access.block) return nullptr;
    return access.Bytes() + (matrix * stride + column * leading + row) * SizeOf(type);
  }

  // A dense copy of one matrix.
  std::vector<float> Floats(int64_t matrix, bool as_tf32) const {
    std::vector<float> values(rows * columns);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const auto value = static_cast<float>(Read(type, At(matrix, i % rows, i / rows)));
      values[i] = as_tf32 ? RoundToTf32(value) : value;
    }
    return values;
  }

  CBLAS_TRANSPOSE Transpose() const { return operation == CUBLAS_OP_N ? CblasNoTrans : CblasTrans; }

  const char* name;
  int64_t rows, columns;
  Access access;
};

struct QueuedProduct {
  int64_t m, n, k, batch;
  Matrices a, b, c, bias, addend;
  double alpha = 0, beta = 0;
  bool tf32 = false;
  bool splits = false;
  bool relu = false, keeps_nan = false;

  template <typename T>
  void Finish(T* result, int64_t leading) const {
    for (int64_t i = 0; i < bias.rows * n; ++i) {
      result[i / m * leading + i % m] += static_cast<T>(Read(bias.type, bias.At(0, i % m)));
    }
    for (int64_t i = 0; relu && i < m * n; ++i) {
      T& value = result[i / m * leading + i % m];
      value = Relu(value, keeps_nan);
    }
  }

  template <typename T, typename Gemm>
  void MultiplyInPlace(int64_t i, Gemm gemm) const {
    T* result = reinterpret_cast<T*>(c.At(i));
    gemm(CblasColMajor, a.Transpose(), b.Transpose(), m, n, k, alpha, reinterpret_cast<T*>(a.At(i)),
         a.leading, reinterpret_cast<T*>(b.At(i)), b.leading, beta, result, c.leading);
    Finish(result, c.leading);
  }

  // Takes the terms from `first` up to `end`, and adds `kept` times C.
  void MultiplyRounded(int64_t i, int64_t first, int64_t end, double kept) const {
    const std::vector<float> left = a.Floats(i, tf32);
    const std::vector<float> right = b.Floats(i, tf32);
    std::vector<float> result = c.Floats(i, /*as_tf32=*/false);
    cblas_sgemm(CblasColMajor, a.Transpose(), b.Transpose(), m, n, end - first, alpha,
                left.data() + first * (a.operation == CUBLAS_OP_N ? m : 1),
                std::max<int64_t>(a.rows, 1),
                right.data() + first * (b.operation == CUBLAS_OP_N ? 1 : n),
                std::max<int64_t>(b.rows, 1), kept, result.data(), m);
    if (end == k) Finish(result.data(), m);
    for (int64_t j = 0; j < m * n; ++j) Write(c.type, result[j], c.At(i, j % m, j / m));
  }

  void Run() const {
    const int threads = omp_get_max_threads();
    omp_set_num_threads(1);  // For this thread only.
    if (addend.Span() > 0) std::memcpy(c.At(0), addend.At(0), addend.access.size);
    for (int64_t i = 0; i < batch; ++i) {
      if (c.type == CUDA_R_64F) {
        MultiplyInPlace<double>(i, cblas_dgemm);
      } else if (c.type == CUDA_R_32F && !tf32) {
        MultiplyInPlace<float>(i, cblas_sgemm);
      } else if (splits) {
        MultiplyRounded(i, 0, k / 2, beta);
        MultiplyRounded(i, k / 2, k, 1);
      } else {
        MultiplyRounded(i, 0, k, beta);
      }
    }
    omp_set_num_threads(threads);
  }
};

double Scalar(const char* name, const void* pointer, cublasComputeType_t compute) {
  const cudaDataType type = compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F;
  HostAccess(name, pointer, SizeOf(type), Access::Mode::kRead);
  return Read(type, static_cast<const std::byte*>(pointer));
}

}  // namespace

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

bool IsSupported(const Product& product) {
  const cudaDataType type = product.c.type;
  const bool is_float = type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF;
  const bool is_modelled =
      (product.compute == CUBLAS_COMPUTE_32F && is_float) ||
      (product.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && type == CUDA_R_32F) ||
      (product.compute == CUBLAS_COMPUTE_64F && type == CUDA_R_64F);
  if (!is_modelled || product.a.type != type || product.b.type != type) {
    Violation(CUDA_ERROR_NOT_SUPPORTED, "these types do not go together, or are not modelled");
  }
  return (type != CUDA_R_16BF || ComputeCapability(CurrentContext().gpu) >= 80) &&
         std::max({product.m, product.n, product.k, product.a.leading, product.b.leading,
                   product.c.leading}) <= INT_MAX;
}

void QueueProduct(const Product& product, CUstream stream) {
  const int64_t m = product.m, n = product.n, k = product.k, batch = product.batch;
  Require(std::min({m, n, k, batch}) >= 0, "a size is negative");
  const Operand column = {product.bias, product.c.type, std::max<int64_t>(m, 1)};
  QueuedProduct queued = {m,
                          n,
                          k,
                          batch,
                          {"A", product.a, m, k},
                          {"B", product.b, k, n},
                          {"C", product.c, m, n},
                          {"the bias", column, product.bias == nullptr ? 0 : m, 1},
                          {"the addend",
                           {product.addend, product.c.type, product.c.leading},
                           product.addend == nullptr ? 0 : m,
                           n}};
  if (!IsSupported(product)) throw Failure{CUDA_ERROR_NOT_SUPPORTED};
  if (m == 0 || n == 0 || batch == 0) return;
  queued.alpha = Scalar("alpha", product.alpha, product.compute);
  queued.beta = Scalar("beta", product.beta, product.compute);
  queued.relu = product.relu;
  queued.keeps_nan = ReluKeepsNan();
  queued.tf32 = UsesTf32(product);
  queued.splits = product.rounds_partial_sums && k >= kShortestSplitSum;

  Matrices& c = queued.c;
  c.Locate(batch, Access::Mode::kWrite);
  Require(batch == 1 || c.stride >= (c.leading == m ? m * n : m), "the batch's results overlap");
  Access workspace;
  if (product.workspace_bytes > 0) {
    workspace = DeviceAccess("the workspace", reinterpret_cast<uintptr_t>(product.workspace),
                             product.workspace_bytes, Access::Mode::kWrite);
  }
  Require(!workspace.ConflictsWith(c.access), "the workspace overlaps C");
  for (Matrices* input : {&queued.a, &queued.b, &queued.bias, &queued.addend}) {
    input->Locate(batch, Access::Mode::kRead);
    Require(!c.access.ConflictsWith(input->access), Format("C overlaps %s", input->name));
    Require(!workspace.ConflictsWith(input->access),
            Format("the workspace overlaps %s", input->name));
  }
  Launch(FindStream(stream), &Totals::gemms,
         {.name = "a GEMM",
          .accesses = {queued.a.access, queued.b.access, queued.bias.access, queued.addend.access,
                       c.access, workspace},
          .run = [queued] { queued.Run(); }});
}

}  // namespace standin
