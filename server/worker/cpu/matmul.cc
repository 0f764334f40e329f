// MatMulKernel: batches, biases and half types on top of gemm.h, or oneDNN's primitive.

#include <algorithm>

#include "common/status_macros.h"
#include "server/protocol/strides.h"
#include "server/worker/cpu/gemm.h"
#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/onednn.h"
#include "server/worker/cpu/parallel.h"
#include "server/worker/cpu/scratch.h"

namespace gpuyard::server {
namespace {

// From this size in every dimension, oneDNN's packing GEMM is about a sixth faster than its
// primitive.
constexpr int64_t kLargeSide = 1024;
// Half types are widened in blocks with at most as many elements as a square of this side.
constexpr int64_t kHalfBlockSide = 1024;

// Where one product of the batch finds its matrices.
struct Matrices {
  Matrices(const MatMulKernel& kernel, const Launch& launch, int64_t index) {
    const int64_t size = DTypeSize(kernel.dtype);
    const auto start = [&](const MatrixView& view) {
      return size * (view.offset + ViewOffset(kernel.batch, view.batch_strides, index));
    };
    a = launch.inputs[0] + start(kernel.a);
    b = launch.inputs[1] + start(kernel.b);
    bias = kernel.has_bias ? launch.inputs[2] : nullptr;
    c = launch.output + size * index * kernel.m * kernel.n;
  }

  const std::byte* a;
  const std::byte* b;
  const std::byte* bias;
  std::byte* c;
};

using MultiplyOne = absl::Status (*)(const MatMulKernel&, const Matrices&);

CompiledKernel ForEachProduct(const MatMulKernel& kernel, MultiplyOne multiply) {
  const int64_t count = ElementCount(kernel.batch);
  const int64_t grain = ProductGrain(count, Multiplications(kernel.m, kernel.n, kernel.k));
  return [=](const Launch& launch) {
    return ParallelTry(count, grain, [&](int64_t begin, int64_t end) -> absl::Status {
      for (int64_t i = begin; i < end; ++i) RETURN_IF_ERROR(multiply(kernel, {kernel, launch, i}));
      return absl::OkStatus();
    });
  };
}

// Calls body(row) for rows of `width` elements.
template <typename Body>
void ForEachRow(int64_t rows, int64_t width, const Body& body) {
  ParallelFor(rows, DivideUp(kThreadBytes / 4, width), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

template <typename T>
absl::Status MultiplyInPlace(const MatMulKernel& kernel, const Matrices& at) {
  T* const c = reinterpret_cast<T*>(at.c);
  if (kernel.has_bias) {
    ForEachRow(kernel.m, kernel.n, [&](int64_t row) {
      std::copy_n(reinterpret_cast<const T*>(at.bias), kernel.n, c + row * kernel.n);
    });
  }
  return Multiply(Gemm<T>{kernel.m,
                          kernel.n,
                          kernel.k,
                          static_cast<T>(kernel.alpha),
                          {reinterpret_cast<const T*>(at.a), kernel.a.transposed, kernel.a.leading},
                          {reinterpret_cast<const T*>(at.b), kernel.b.transposed, kernel.b.leading},
                          kernel.has_bias,
                          c,
                          kernel.n});
}

struct Span {
  int64_t first;
  int64_t size;
};

Gemm<float>::Operand WidenBlock(DType dtype, const std::byte* matrix, const MatrixView& view,
                                Span rows, Span columns, float* block) {
  if (view.transposed) std::swap(rows, columns);
  const std::byte* first = matrix + 2 * (rows.first * view.leading + columns.first);
  if (columns.size == view.leading) {
    WidenHalves(dtype, first, block, rows.size * columns.size);
  } else {
    ForEachRow(rows.size, columns.size, [&](int64_t row) {
      WidenHalves(dtype, first + 2 * row * view.leading, block + row * columns.size, columns.size);
    });
  }
  return {block, view.transposed, columns.size};
}

absl::Status MultiplyHalves(const MatMulKernel& kernel, const Matrices& at) {
  const int64_t height = std::min(kernel.m, kHalfBlockSide);
  const int64_t width = std::min(kernel.n, kHalfBlockSide);
  const int64_t depth =
      std::min(kernel.k, kHalfBlockSide * kHalfBlockSide / std::max(height, width));
  ASSIGN_OR_RETURN(const Scratch scratch,
                   AllocateScratch(4 * (height * width + (height + width) * depth)));
  float* const c = reinterpret_cast<float*>(scratch.get());
  float* const a = c + height * width;
  float* const b = a + height * depth;
  for (int64_t i = 0; i < kernel.m; i += height) {
    const Span rows{i, std::min(height, kernel.m - i)};
    for (int64_t j = 0; j < kernel.n; j += width) {
      const Span columns{j, std::min(width, kernel.n - j)};
      if (kernel.has_bias) WidenBlock(kernel.dtype, at.bias, {}, rows, columns, c);
      for (int64_t t = 0; t < kernel.k; t += depth) {
        const Span terms{t, std::min(depth, kernel.k - t)};
        RETURN_IF_ERROR(Multiply(
            Gemm<float>{rows.size, columns.size, terms.size, static_cast<float>(kernel.alpha),
                        WidenBlock(kernel.dtype, at.a, kernel.a, rows, terms, a),
                        WidenBlock(kernel.dtype, at.b, kernel.b, terms, columns, b),
                        kernel.has_bias || t > 0, c, columns.size}));
      }
      ForEachRow(rows.size, columns.size, [&](int64_t row) {
        NarrowToHalves(kernel.dtype, c + row * columns.size, at.c + 2 * ((i + row) * kernel.n + j),
                       columns.size);
      });
    }
  }
  return absl::OkStatus();
}

// Nothing, unless the matrices along the last batch dimension are one and the same, or follow one
// another.
std::optional<dnnl::memory::desc> DescribeMatrices(const MatrixView& view, int64_t count,
                                                   int64_t rows, int64_t columns) {
  const int64_t pitch = view.leading * (view.transposed ? columns : rows);
  if (view.batch_strides.back() == 0) count = 1;
  if (count > 1 && view.batch_strides.back() != pitch) return std::nullopt;
  return dnnl::memory::desc(
      {count, rows, columns}, dnnl::memory::data_type::f32,
      view.transposed ? Strides{pitch, 1, view.leading} : Strides{pitch, view.leading, 1});
}

// oneDNN takes the last batch dimension, and a loop takes any others. It gives nothing for a
// product that the primitive refuses or would be slow at.
CompiledKernel OneDnnProduct(const MatMulKernel& kernel) try {
  const int64_t inner = kernel.batch.back();
  const auto a = DescribeMatrices(kernel.a, inner, kernel.m, kernel.k);
  const auto b = DescribeMatrices(kernel.b, inner, kernel.k, kernel.n);
  if (!a.has_value() || !b.has_value()) return nullptr;
  const dnnl::memory::desc c = DenseFloats({inner, kernel.m, kernel.n});
  const auto bias = kernel.has_bias ? DenseFloats({1, 1, kernel.n}) : dnnl::memory::desc();
  const auto scale = kernel.alpha != 1 ? DenseFloats({1}) : dnnl::memory::desc();
  dnnl::primitive_attr attributes = StrictAttributes();
  if (kernel.alpha != 1) attributes.set_scales_mask(DNNL_ARG_SRC, 0);
  const dnnl::matmul::primitive_desc description(OneDnnEngine(), *a, *b, bias, c, attributes);
  if (!IsOptimised(description)) return nullptr;
  const OneDnnCall product(dnnl::matmul(description),
                           {{DNNL_ARG_SRC, *a},
                            {DNNL_ARG_WEIGHTS, *b},
                            {DNNL_ARG_BIAS, bias},
                            {DNNL_ARG_DST, c},
                            {DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC, scale}});
  return [=](const Launch& launch) -> absl::Status {
    const auto alpha = static_cast<float>(kernel.alpha);
    for (int64_t i = 0; i < ElementCount(kernel.batch); i += inner) {
      const Matrices at(kernel, launch, i);
      RETURN_IF_ERROR(product({at.a, at.b, at.bias, at.c, &alpha}));
    }
    return absl::OkStatus();
  };
} catch (const dnnl::error&) {
  return nullptr;
}

}  // namespace

CompiledKernel CompileForCpu(const MatMulKernel& kernel) {
  if (IsHalf(kernel.dtype)) return ForEachProduct(kernel, MultiplyHalves);
  if (kernel.dtype == DType::kFloat64) return ForEachProduct(kernel, MultiplyInPlace<double>);
  if (Multiplications(kernel.m, kernel.n, kernel.k) > kTinyProduct &&
      std::min({kernel.m, kernel.n, kernel.k}) < kLargeSide &&
      std::in_range<int>(
          std::max({kernel.m, kernel.n, kernel.k, kernel.a.leading, kernel.b.leading}))) {
    if (CompiledKernel primitive = OneDnnProduct(kernel)) return primitive;
  }
  return ForEachProduct(kernel, MultiplyInPlace<float>);
}

}  // namespace gpuyard::server
