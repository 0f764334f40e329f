// Scenarios about matrix products.
#include <cublasLt.h>

#include <bit>

#include "scenarios/gpu.h"

namespace {

constexpr float kOne = 1;
constexpr float kZero = 0;

void* Pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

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
    Check(cublasGemmEx_64(handle, CUBLAS_OP_N, CUBLAS_OP_N, m, n, k, &kOne, Pointer(a), type, lda,
                          Pointer(b), type, ldb, &kZero, Pointer(c), type, ldc, compute,
                          CUBLAS_GEMM_DEFAULT));
  }

  cudaDataType type = CUDA_R_32F;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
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
  Check(cublasGemmStridedBatchedEx_64(blas.handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 1, 2, &one, a,
                                      CUDA_R_64F, 2, 4, a + 8, CUDA_R_64F, 2, bug ? 2 : 0, &zero,
                                      Pointer(output), CUDA_R_64F, 2, 2, 2, CUBLAS_COMPUTE_64F,
                                      CUBLAS_GEMM_DEFAULT));
  std::vector<double> result(4);
  Check(cuMemcpyDtoHAsync(result.data(), output, 32, blas.gpu.stream));
  Expect({result.begin(), result.end()}, {21, 43, 65, 87});
}

void Precision(bool bug) {
  constexpr float kNeedsTwelveBits = 1.000244140625F;
  Blas blas;
  if (bug) blas.compute = CUBLAS_COMPUTE_32F_FAST_TF32;
  const CUdeviceptr c = blas.gpu.Allocate(1);
  blas.Gemm(1, 1, 1, blas.gpu.Upload({kNeedsTwelveBits}), 1, blas.gpu.Upload({1}), 1, c, 1);
  Expect(blas.gpu.Download(c, 1), {kNeedsTwelveBits});
}

// 257 ones and then 256 minus ones. The first half's sum has no bfloat16.
void HalfSum(bool bug) {
  const auto pair = [](uint16_t first, uint16_t second) {
    return std::bit_cast<float>(uint32_t{second} << 16 | first);
  };
  constexpr uint16_t kPlus = 0x3f80;
  constexpr uint16_t kMinus = 0xbf80;
  Blas blas;
  blas.type = CUDA_R_16BF;
  if (!bug) Check(cublasSetMathMode(blas.handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  std::vector<float> terms(257, pair(kMinus, kMinus));
  std::fill_n(terms.begin(), 128, pair(kPlus, kPlus));
  terms[128] = pair(kPlus, 0);
  const CUdeviceptr ones = blas.gpu.Upload(std::vector<float>(257, pair(kPlus, kPlus)));
  const CUdeviceptr c = blas.gpu.Upload({0});
  blas.Gemm(1, 1, 514, blas.gpu.Upload(terms), 1, ones, 514, c + 2, 1);
  Expect(blas.gpu.Download(c, 1), {1});
}

// The heuristic assumes that A is aligned to 256 bytes, unless it is told otherwise.
void BiasAlignment(bool bug) {
  Blas blas;
  const CUdeviceptr matrix = blas.gpu.Upload({1, 2, 3, 4, 5, 6, 7, 8});
  const CUdeviceptr bias = blas.gpu.Upload({100, 200});
  const CUdeviceptr c = blas.gpu.Allocate(4);
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t square = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  Check(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  Check(cublasLtMatrixLayoutCreate(&square, CUDA_R_32F, 2, 2, 2));
  Check(cublasLtMatmulPreferenceCreate(&preference));
  const uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
  const uint32_t alignment = bug ? 256 : 16;
  Check(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, 4));
  Check(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, 8));
  Check(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                             &alignment, 4));
  auto* handle = reinterpret_cast<cublasLtHandle_t>(blas.handle);
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  Check(cublasLtMatmulAlgoGetHeuristic(handle, operation, square, square, square, square,
                                       preference, 1, &best, &found));
  Check(cublasLtMatmul(handle, operation, &kOne, Pointer(matrix + 16), square, Pointer(matrix),
                       square, &kZero, Pointer(c), square, Pointer(c), square, &best.algo, nullptr,
                       0, blas.gpu.stream));
  Check(cublasLtMatmulPreferenceDestroy(preference));
  Check(cublasLtMatrixLayoutDestroy(square));
  Check(cublasLtMatmulDescDestroy(operation));
  Expect(blas.gpu.Download(c, 4), {119, 222, 143, 250});
}

}  // namespace

Scenarios BlasScenarios() {
  return {{"row-major", RowMajor},    {"row-major-square", RowMajorSquare},
          {"gemm-in-place", InPlace}, {"gemm-empty-sum", EmptySum},
          {"gemm-batch", Batch},      {"gemm-precision", Precision},
          {"gemm-half-sum", HalfSum}, {"gemm-bias-alignment", BiasAlignment}};
}
