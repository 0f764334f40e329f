// Products: oneDNN for float32, OpenBLAS for float64, and a plain loop for tiny ones.

#include <absl/strings/str_cat.h>
#include <cblas.h>

#include <limits>
#include <oneapi/dnnl/dnnl.hpp>

#include "server/protocol/strides.h"
#include "server/worker/cpu/kernels.h"

namespace gpuyard::server {
namespace {

// Below this many multiplications, calling a library costs more than it saves.
constexpr double kTinyProduct = 512;
// From this size in every dimension, oneDNN's packing GEMM is about a sixth faster than its
// primitive.
constexpr int64_t kLargeSide = 1024;
// About ten microseconds of a library's multiplications.
constexpr double kThreadWork = 1 << 19;

double Multiplications(const MatMulKernel& kernel) {
  return static_cast<double>(kernel.m * kernel.n) * static_cast<double>(kernel.k);
}

// Calls multiply(a, b, c) for each matrix of the batch. Small matrices are shared out among the
// threads; large ones are left for the library to divide.
template <typename T, typename Multiply>
CompiledKernel ForEachMatrix(const MatMulKernel& kernel, Multiply multiply) {
  const int64_t count = ElementCount(kernel.batch);
  const double work = std::max(Multiplications(kernel), 8 * kTinyProduct);
  const int64_t grain = work > kThreadWork ? count : static_cast<int64_t>(kThreadWork / work);
  return [=](const Launch& launch) {
    const auto* a = reinterpret_cast<const T*>(launch.inputs[0]);
    const auto* b = reinterpret_cast<const T*>(launch.inputs[1]);
    auto* c = reinterpret_cast<T*>(launch.output);
    ParallelFor(count, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        multiply(a + ViewOffset(kernel.batch, kernel.a_strides, i),
                 b + ViewOffset(kernel.batch, kernel.b_strides, i), c + i * kernel.m * kernel.n);
      }
    });
    return absl::OkStatus();
  };
}

template <typename T>
CompiledKernel PlainLoop(const MatMulKernel& kernel) {
  return ForEachMatrix<T>(kernel,
                          [m = kernel.m, n = kernel.n, k = kernel.k](const T* a, const T* b, T* c) {
                            std::fill_n(c, m * n, T{0});
                            for (int64_t row = 0; row < m; ++row) {
                              for (int64_t i = 0; i < k; ++i) {
                                for (int64_t column = 0; column < n; ++column) {
                                  c[row * n + column] += a[row * k + i] * b[i * n + column];
                                }
                              }
                            }
                          });
}

CompiledKernel OpenBlas(const MatMulKernel& kernel) {
  const auto m = static_cast<int>(kernel.m);
  const auto n = static_cast<int>(kernel.n);
  const auto k = static_cast<int>(kernel.k);
  return ForEachMatrix<double>(kernel, [=](const double* a, const double* b, double* c) {
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, 0, c, n);
  });
}

absl::Status StatusOf(const dnnl::error& error) {
  return {error.status == dnnl_out_of_memory ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("oneDNN: ", error.what())};
}

CompiledKernel OneDnnGemm(const MatMulKernel& kernel) {
  return [kernel](const Launch& launch) {
    const auto& [dtype, m, n, k, batch, a_strides, b_strides] = kernel;
    for (int64_t i = 0; i < ElementCount(batch); ++i) {
      const float* a = reinterpret_cast<float*>(launch.inputs[0]) + ViewOffset(batch, a_strides, i);
      const float* b = reinterpret_cast<float*>(launch.inputs[1]) + ViewOffset(batch, b_strides, i);
      float* c = reinterpret_cast<float*>(launch.output) + i * m * n;
      const dnnl_status_t status = dnnl_sgemm('N', 'N', m, n, k, 1, a, k, b, n, 0, c, n);
      if (status != dnnl_success) return StatusOf(dnnl::error(status, "sgemm failed"));
    }
    return absl::OkStatus();
  };
}

// oneDNN takes the innermost batch dimension, and a loop takes any others.
absl::StatusOr<CompiledKernel> OneDnnPrimitive(const MatMulKernel& kernel) try {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const int64_t inner = kernel.batch.back();
  const auto describe = [&](int64_t rows, int64_t columns, bool shared) {
    return dnnl::memory::desc({shared ? 1 : inner, rows, columns}, dnnl::memory::data_type::f32,
                              dnnl::memory::format_tag::abc);
  };
  const dnnl::memory a(describe(kernel.m, kernel.k, kernel.a_strides.back() == 0), engine, nullptr);
  const dnnl::memory b(describe(kernel.k, kernel.n, kernel.b_strides.back() == 0), engine, nullptr);
  const dnnl::memory c(describe(kernel.m, kernel.n, false), engine, nullptr);
  // Otherwise an environment variable could lower the precision.
  dnnl::primitive_attr attributes;
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  const dnnl::matmul product(
      dnnl::matmul::primitive_desc(engine, a.get_desc(), b.get_desc(), c.get_desc(), attributes));
  const std::unordered_map<int, dnnl::memory> operands = {
      {DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, c}};
  return [=](const Launch& launch) {
    thread_local dnnl::stream stream(engine);
    try {
      for (int64_t i = 0; i < ElementCount(kernel.batch); i += inner) {
        a.set_data_handle(launch.inputs[0] + 4 * ViewOffset(kernel.batch, kernel.a_strides, i));
        b.set_data_handle(launch.inputs[1] + 4 * ViewOffset(kernel.batch, kernel.b_strides, i));
        c.set_data_handle(launch.output + 4 * i * kernel.m * kernel.n);
        product.execute(stream, operands);
        stream.wait();
      }
    } catch (const dnnl::error& error) {
      return StatusOf(error);
    }
    return absl::OkStatus();
  };
} catch (const dnnl::error& error) {
  return StatusOf(error);
}

}  // namespace

absl::StatusOr<CompiledKernel> CompileForCpu(const MatMulKernel& kernel) {
  // The libraries index a matrix with 32 bits.
  const bool plain = Multiplications(kernel) <= kTinyProduct ||
                     std::max({kernel.m, kernel.n, kernel.k}) > std::numeric_limits<int>::max();
  if (kernel.dtype == DType::kFloat64) return plain ? PlainLoop<double>(kernel) : OpenBlas(kernel);
  if (plain) return PlainLoop<float>(kernel);
  if (std::min({kernel.m, kernel.n, kernel.k}) >= kLargeSide) return OneDnnGemm(kernel);
  return OneDnnPrimitive(kernel);
}

}  // namespace gpuyard::server
