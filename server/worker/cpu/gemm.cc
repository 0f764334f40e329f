#include "server/worker/cpu/gemm.h"

#include <cblas.h>
#include <omp.h>

#include <algorithm>
#include <utility>

#include "server/worker/cpu/onednn.h"

namespace gpuyard::server {
namespace {

template <typename T>
bool SuitsALibrary(const Gemm<T>& gemm) {
  // They index a matrix with 32 bits.
  return Multiplications(gemm.m, gemm.n, gemm.k) > kTinyProduct &&
         std::in_range<int>(
             std::max({gemm.m, gemm.n, gemm.k, gemm.a.leading, gemm.b.leading, gemm.c_leading}));
}

template <typename T>
absl::Status MultiplyPlainly(const Gemm<T>& gemm) {
  const auto [m, n, k, alpha, a, b, accumulates, c, c_leading] = gemm;
  const int64_t a_step = a.transposed ? a.leading : 1;
  const int64_t b_step = b.transposed ? 1 : b.leading;
  for (int64_t i = 0; i < m; ++i) {
    const T* row = a.data + (a.transposed ? i : i * a.leading);
    for (int64_t j = 0; j < n; ++j) {
      const T* column = b.data + (b.transposed ? j * b.leading : j);
      // A float32 would stop growing in a product that is too long for the libraries.
      double sum = 0;
      for (int64_t t = 0; t < k; ++t) sum += row[t * a_step] * column[t * b_step];
      T& result = c[i * c_leading + j];
      result = static_cast<T>(alpha * sum + (accumulates ? result : 0));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Multiply(const Gemm<float>& gemm) {
  if (!SuitsALibrary(gemm)) return MultiplyPlainly(gemm);
  const auto& [m, n, k, alpha, a, b, accumulates, c, c_leading] = gemm;
  return OneDnnStatus(dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, alpha,
                                 a.data, a.leading, b.data, b.leading, accumulates ? 1 : 0, c,
                                 c_leading));
}

absl::Status Multiply(const Gemm<double>& gemm) {
  if (!SuitsALibrary(gemm)) return MultiplyPlainly(gemm);
  const auto& [m, n, k, alpha, a, b, accumulates, c, c_leading] = gemm;
  cblas_dgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
              b.transposed ? CblasTrans : CblasNoTrans, m, n, k, alpha, a.data, a.leading, b.data,
              b.leading, accumulates ? 1 : 0, c, c_leading);
  return absl::OkStatus();
}

int64_t ProductGrain(int64_t count, double multiplications) {
  const double work = std::max(multiplications, 8 * kTinyProduct);
  if (work <= kThreadWork) return static_cast<int64_t>(kThreadWork / work);
  return count >= 4 * omp_get_max_threads() ? 1 : count;
}

}  // namespace gpuyard::server
