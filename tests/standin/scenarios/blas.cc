// Scenarios about matrix products.
#include "scenarios/gpu.h"

namespace {

constexpr float kOne = 1;
constexpr float kZero = 0;

struct Blas {
  Blas() {
    Check(cublasCreate(&handle));
    Check(cublasSetStream(handle, gpu.stream));
  }
  Blas(const Blas&) = delete;
  ~Blas() { Check(cublasDestroy(handle)); }

  // In cuBLAS's own terms, which are column-major.
  void Gemm(int m, int n, int k, CUdeviceptr a, int lda, CUdeviceptr b, int ldb, CUdeviceptr c,
            int ldc) const {
    Check(cublasSgemm_64(handle, CUBLAS_OP_N, CUBLAS_OP_N, m, n, k, &kOne,
                         reinterpret_cast<float*>(a), lda, reinterpret_cast<float*>(b), ldb, &kZero,
                         reinterpret_cast<float*>(c), ldc));
  }

  Gpu gpu;
  cublasHandle_t handle = nullptr;
};

void RowMajor(bool bug) {
  Blas blas;
  const CUdeviceptr a = blas.gpu.Upload({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12});  // 4 by 3
  const CUdeviceptr b = blas.gpu.Upload({1, 2, 3, 4, 5, 6});                       // 3 by 2
  const CUdeviceptr c = blas.gpu.Allocate(8);
  bug ? blas.Gemm(4, 2, 3, a, 3, b, 2, c, 2) : blas.Gemm(2, 4, 3, b, 2, a, 3, c, 2);
  Expect(blas.gpu.Download(c, 8), {22, 28, 49, 64, 76, 100, 103, 136});
}

// With square matrices the same mistake passes every check but the result's.
void RowMajorSquare(bool bug) {
  Blas blas;
  const CUdeviceptr a = blas.gpu.Upload({1, 2, 3, 4});
  const CUdeviceptr b = blas.gpu.Upload({5, 6, 7, 8});
  const CUdeviceptr c = blas.gpu.Allocate(4);
  blas.Gemm(2, 2, 2, bug ? a : b, 2, bug ? b : a, 2, c, 2);
  Expect(blas.gpu.Download(c, 4), {19, 22, 43, 50});
}

void InPlace(bool bug) {
  Blas blas;
  const CUdeviceptr a = blas.gpu.Upload({1, 2, 3, 4});
  const CUdeviceptr c = bug ? a : blas.gpu.Allocate(4);
  blas.Gemm(2, 2, 2, a, 2, a, 2, c, 2);
  Expect(blas.gpu.Download(c, 4), {7, 10, 15, 22});
}

void EmptySum(bool bug) {
  Blas blas;
  const CUdeviceptr c = blas.gpu.Allocate(2);
  blas.Gemm(2, 1, 0, 0, 2, 0, bug ? 0 : 1, c, 2);
  Expect(blas.gpu.Download(c, 2), {0, 0});
}

// Two transposed matrices, each times the one vector, in float64.
void Batch(bool bug) {
  Blas blas;
  const std::vector<double> values = {1, 2, 3, 4, 5, 6, 7, 8, /*the vector*/ 1, 10};
  const CUdeviceptr inputs = blas.gpu.Allocate(20);
  const CUdeviceptr output = blas.gpu.Allocate(8);
  Check(cuMemcpyHtoDAsync(inputs, values.data(), 80, blas.gpu.stream));
  const double one = 1;
  const double zero = 0;
  const auto* a = reinterpret_cast<double*>(inputs);
  Check(cublasDgemmStridedBatched_64(blas.handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 1, 2, &one, a, 2, 4,
                                     a + 8, 2, bug ? 2 : 0, &zero,
                                     reinterpret_cast<double*>(output), 2, 2, 2));
  std::vector<double> result(4);
  Check(cuMemcpyDtoHAsync(result.data(), output, 32, blas.gpu.stream));
  Expect({result.begin(), result.end()}, {21, 43, 65, 87});
}

void Precision(bool bug) {
  constexpr float kNeedsTwelveBits = 1.000244140625F;
  Blas blas;
  Check(cublasSetMathMode(blas.handle, bug ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH));
  const CUdeviceptr c = blas.gpu.Allocate(1);
  blas.Gemm(1, 1, 1, blas.gpu.Upload({kNeedsTwelveBits}), 1, blas.gpu.Upload({1}), 1, c, 1);
  Expect(blas.gpu.Download(c, 1), {kNeedsTwelveBits});
}

}  // namespace

Scenarios BlasScenarios() {
  return {{"row-major", RowMajor},    {"row-major-square", RowMajorSquare},
          {"gemm-in-place", InPlace}, {"gemm-empty-sum", EmptySum},
          {"gemm-batch", Batch},      {"gemm-precision", Precision}};
}
