#include "server/worker/cuda/blas.h"

#include <algorithm>

#include "common/status_macros.h"
#include "server/protocol/strides.h"

namespace gpuyard::server {
namespace {

constexpr std::string_view kSimpleProductSource = R"(
KERNEL {
  Index matrix = thread_index(1);
  if (matrix >= p.count) return;
  const Index j = take(matrix, p.n);
  const Index i = take(matrix, p.m);
  const T* const a = p.a + matrix * p.a_steps[0] + i * p.a_steps[1];
  const T* const b = p.b + matrix * p.b_steps[0] + j * p.b_steps[2];
  T& c = p.c[matrix * p.c_steps[0] + i * p.c_steps[1] + j];
  Value sum = 0;
  for (Index l = 0; l < p.k; ++l) {
    sum = fma(widen(a[l * p.a_steps[2]]), widen(b[l * p.b_steps[1]]), sum);
  }
  c = narrow(p.adds ? p.alpha * sum + widen(c) : p.alpha * sum);
}
)";

// Between matrices, rows and columns.
std::vector<int64_t> StepsOf(const MatrixView& view, size_t axis) {
  return {view.batch_strides[axis], view.transposed ? 1 : view.leading,
          view.transposed ? view.leading : 1};
}

}  // namespace

// The workspace has the size that NVIDIA recommends.
Blas::Blas(Gpu& gpu, const Toolkit& toolkit)
    : gpu_(gpu),
      cublas_(toolkit.cublas),
      architecture_(toolkit.target_architecture),
      workspace_(gpu.driver(), int64_t{architecture_ >= 90 ? 32 : 4} << 20) {}

absl::StatusOr<std::unique_ptr<Blas>> Blas::Create(Gpu& gpu, const Toolkit& toolkit) {
  const Cublas& cublas = toolkit.cublas;
  std::unique_ptr<Blas> blas(new Blas(gpu, toolkit));
  ASSIGN_OR_RETURN(blas->workspace_memory_, blas->workspace_.Get(Lane::kCompute));
  RETURN_IF_ERROR(GPUYARD_CALL(cublas, cublasCreate, &blas->handle_));
  RETURN_IF_ERROR(GPUYARD_CALL(cublas, cublasSetMathMode, blas->handle_,
                               CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  // In this order, since setting the stream resets the workspace.
  RETURN_IF_ERROR(
      GPUYARD_CALL(cublas, cublasSetStream, blas->handle_, gpu.StreamOf(Lane::kCompute).handle()));
  RETURN_IF_ERROR(GPUYARD_CALL(cublas, cublasSetWorkspace, blas->handle_, blas->workspace().data(),
                               blas->workspace().size()));
  return blas;
}

Blas::~Blas() {
  if (handle_ != nullptr) cublas_.cublasDestroy(handle_);
}

BlasTypes Blas::TypesOf(const MatMulKernel& kernel) const {
  if (kernel.dtype == DType::kFloat64) return {CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F};
  if (kernel.dtype == DType::kFloat16) return {CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F};
  if (kernel.dtype == DType::kBFloat16) return {CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F};
  const bool uses_tf32 = kernel.allow_tf32 && architecture_ >= 80;
  return {CUDA_R_32F, CUDA_R_32F, uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F};
}

// cuBLAS takes the longest axis of the batch, and a loop takes any others.
absl::Status Blas::Multiply(Lane lane, const Product& product, ProductBuffers buffers) {
  RETURN_IF_ERROR(RequireComputeLane(lane));
  const size_t axis = std::ranges::max_element(product.batch) - product.batch.begin();
  Shape others = product.batch;
  others[axis] = 1;
  for (int64_t i = 0; i < ElementCount(others); ++i) {
    const auto bytes_before = [&](const MatrixView& view) {
      return (view.offset + ViewOffset(others, view.batch_strides, i)) * DTypeSize(product.dtype);
    };
    const ProductBuffers first = {buffers.a + bytes_before(product.a),
                                  buffers.b + bytes_before(product.b),
                                  buffers.c + bytes_before(product.c)};
    const cublasStatus_t result = MultiplyByCublas(product, axis, first);
    RETURN_IF_ERROR(IsRefusal(result) ? MultiplySimply(product, axis, first)
                                      : cublas_.Check(result, "cuBLAS's GEMM"));
  }
  return absl::OkStatus();
}

cublasStatus_t Blas::MultiplyByCublas(const Product& product, size_t axis, ProductBuffers buffers) {
  const BlasTypes types = TypesOf(product);
  const BlasScale alpha(product.dtype, product.alpha);
  const BlasScale beta(product.dtype, product.has_bias ? 1 : 0);
  const MatrixView& a = product.a;
  const MatrixView& b = product.b;
  const MatrixView& c = product.c;
  if (product.batch[axis] == 1) {
    return cublas_.cublasGemmEx_64(
        handle_, BlasOperation(b), BlasOperation(a), product.n, product.m, product.k, alpha.get(),
        buffers.b, types.data, b.leading, buffers.a, types.data, a.leading, beta.get(), buffers.c,
        types.data, c.leading, types.compute, CUBLAS_GEMM_DEFAULT);
  }
  return cublas_.cublasGemmStridedBatchedEx_64(
      handle_, BlasOperation(b), BlasOperation(a), product.n, product.m, product.k, alpha.get(),
      buffers.b, types.data, b.leading, b.batch_strides[axis], buffers.a, types.data, a.leading,
      a.batch_strides[axis], beta.get(), buffers.c, types.data, c.leading, c.batch_strides[axis],
      product.batch[axis], types.compute, CUBLAS_GEMM_DEFAULT);
}

absl::Status Blas::MultiplySimply(const Product& product, size_t axis, ProductBuffers buffers) {
  const int64_t count = product.batch[axis] * product.m * product.n;
  SourceBuilder source(std::max(count, product.k));
  source.ElementType(product.dtype);
  source.Parameter("const T*", "a", AddressWord(buffers.a));
  source.Parameter("const T*", "b", AddressWord(buffers.b));
  source.Parameter("T*", "c", AddressWord(buffers.c));
  source.IndexArray("a_steps", StepsOf(product.a, axis));
  source.IndexArray("b_steps", StepsOf(product.b, axis));
  source.IndexArray("c_steps", StepsOf(product.c, axis));
  source.Parameter("Index", "count", count);
  source.Divisor("m", product.m);
  source.Divisor("n", product.n);
  source.Parameter("Index", "k", product.k);
  source.Parameter("Value", "alpha", ValueBits(product.dtype, product.alpha));
  source.Parameter("int", "adds", product.has_bias ? 1 : 0);
  source.Append(kSimpleProductSource);
  ASSIGN_OR_RETURN(LoadedKernel loaded, gpu_.Load(source));
  return loaded.Run(Lane::kCompute, {DivideUp(count, kBlockThreads)}, {});
}

}  // namespace gpuyard::server
