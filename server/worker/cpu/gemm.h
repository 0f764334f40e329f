// One product of row-major matrices: oneDNN for float32, OpenBLAS for float64, and a plain loop for
// tiny ones. Inside a parallel loop it stays on its thread.
#pragma once

#include <absl/status/status.h>

#include <cstdint>

namespace gpuyard::server {

// Below this many multiplications, calling a library costs more than it saves.
inline constexpr double kTinyProduct = 512;

// About ten microseconds of multiplications, which repay waking a thread.
inline constexpr double kThreadWork = 1 << 19;

// c = alpha a b, plus what c held if it accumulates.
template <typename T>
struct Gemm {
  struct Operand {
    const T* data;
    bool transposed;
    int64_t leading;
  };

  int64_t m;
  int64_t n;
  int64_t k;
  T alpha;
  Operand a;
  Operand b;
  bool accumulates;
  T* c;
  int64_t c_leading;
};

absl::Status Multiply(const Gemm<float>& gemm);
absl::Status Multiply(const Gemm<double>& gemm);

// The grain for a parallel loop over `count` products of this many multiplications. Small or many
// products are shared out among the threads; a few large ones are left for the library to divide.
int64_t ProductGrain(int64_t count, double multiplications);

// `residual` may be null.
template <typename T>
void ApplyEpilogue(T* c, const T* residual, bool relu, int64_t count) {
  if (residual != nullptr) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) c[i] += residual[i];
  }
  if (!relu) return;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) c[i] = c[i] < 0 ? 0 : c[i];
}

inline double Multiplications(int64_t m, int64_t n, int64_t k) {
  return static_cast<double>(m * n) * static_cast<double>(k);
}

}  // namespace gpuyard::server
