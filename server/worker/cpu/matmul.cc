// MatMulKernel: the blocked product, or a library for the shapes that it would be slow at.

#include <algorithm>

#include "common/status_macros.h"
#include "server/protocol/strides.h"
#include "server/worker/cpu/blocked_product.h"
#include "server/worker/cpu/gemm.h"
#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/onednn.h"
#include "server/worker/cpu/parallel.h"

namespace gpuyard::server {
namespace {

using Matrices = BlockedProduct::Matrices;

// For one product of the batch.
Matrices LocateMatrices(const MatMulKernel& kernel, const Launch& launch, int64_t index) {
  const int64_t size = DTypeSize(kernel.dtype);
  const auto start = [&](const MatrixView& view) {
    return size * (view.offset + ViewOffset(kernel.batch, view.batch_strides, index));
  };
  const int64_t c = size * index * kernel.m * kernel.n;
  return {launch.inputs[0] + start(kernel.a), launch.inputs[1] + start(kernel.b),
          kernel.has_bias ? launch.inputs[2] : nullptr,
          kernel.epilogue.has_residual ? launch.inputs.back() + c : nullptr, launch.output + c};
}

using MultiplyOne = absl::Status (*)(const MatMulKernel&, const Matrices&);

CompiledKernel ForEachProduct(const MatMulKernel& kernel, MultiplyOne multiply) {
  const int64_t count = ElementCount(kernel.batch);
  const int64_t grain = ProductGrain(count, Multiplications(kernel.m, kernel.n, kernel.k));
  return [=](const Launch& launch) {
    return ParallelTry(count, grain, [&](int64_t begin, int64_t end) -> absl::Status {
      for (int64_t i = begin; i < end; ++i)
        RETURN_IF_ERROR(multiply(kernel, LocateMatrices(kernel, launch, i)));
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

// Makes the rows of a left operand that is stored by columns. `T` has the size of its elements.
template <typename T>
class TransposedRows final : public RowMaker {
 public:
  explicit TransposedRows(int64_t leading) : leading_(leading) {}

  void Select(IndexRange terms) override { terms_ = terms; }

  Rows Make(const std::byte* a, IndexRange rows, std::byte* to) override {
    for (int64_t t = 0; t < terms_.size(); ++t) {
      const auto* column = reinterpret_cast<const T*>(a) + (terms_.begin + t) * leading_;
      for (int64_t i = 0; i < rows.size(); ++i) {
        reinterpret_cast<T*>(to)[i * terms_.size() + t] = column[rows.begin + i];
      }
    }
    return {to, terms_.size()};
  }

 private:
  int64_t leading_;
  IndexRange terms_{};
};

CompiledKernel InBlocks(const MatMulKernel& kernel) {
  const BlockedProduct product{.dtype = kernel.dtype,
                               .count = ElementCount(kernel.batch),
                               .m = kernel.m,
                               .n = kernel.n,
                               .k = kernel.k,
                               .a_leading = kernel.a.leading,
                               .b_transposed = kernel.b.transposed,
                               .b_leading = kernel.b.leading,
                               .c_leading = kernel.n,
                               .alpha = kernel.alpha,
                               .relu = kernel.epilogue.relu,
                               .b_packed = kernel.packed};
  return [=](const Launch& launch) {
    return product.Run([&](int64_t index) { return LocateMatrices(kernel, launch, index); },
                       [&]() -> std::unique_ptr<RowMaker> {
                         if (!kernel.a.transposed) return nullptr;
                         if (IsHalf(kernel.dtype)) {
                           return std::make_unique<TransposedRows<uint16_t>>(kernel.a.leading);
                         }
                         return std::make_unique<TransposedRows<float>>(kernel.a.leading);
                       });
  };
}

template <typename T>
CompiledKernel ThenEpilogue(const MatMulKernel& kernel, CompiledKernel product) {
  if (kernel.epilogue == Epilogue{}) return product;
  return [product = std::move(product), epilogue = kernel.epilogue,
          count = ElementCount(kernel.batch) * kernel.m * kernel.n](const Launch& launch) {
    RETURN_IF_ERROR(product(launch));
    const T* residual = reinterpret_cast<const T*>(launch.inputs.back());
    ParallelFor(count, kThreadBytes / sizeof(T), [&](int64_t begin, int64_t end) {
      ApplyEpilogue(reinterpret_cast<T*>(launch.output) + begin,
                    epilogue.has_residual ? residual + begin : nullptr, epilogue.relu, end - begin);
    });
    return absl::OkStatus();
  };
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
      const Matrices at = LocateMatrices(kernel, launch, i);
      RETURN_IF_ERROR(product({at.a, at.b, at.bias, at.c, &alpha}));
    }
    return absl::OkStatus();
  };
} catch (const dnnl::error&) {
  return nullptr;
}

// From this size in every dimension, oneDNN's packing GEMM is a little faster than all else.
bool IsLargeProduct(const MatMulKernel& kernel) {
  return std::min({kernel.m, kernel.n, kernel.k}) >= 1024;
}

CompiledKernel LibraryProduct(const MatMulKernel& kernel) {
  if (Multiplications(kernel.m, kernel.n, kernel.k) > kTinyProduct && !IsLargeProduct(kernel) &&
      std::in_range<int>(
          std::max({kernel.m, kernel.n, kernel.k, kernel.a.leading, kernel.b.leading}))) {
    if (CompiledKernel primitive = OneDnnProduct(kernel)) return primitive;
  }
  return ForEachProduct(kernel, MultiplyInPlace<float>);
}

bool SuitsBlocks(const MatMulKernel& kernel) {
  if (kernel.a.transposed || Multiplications(kernel.m, kernel.n, kernel.k) <= kTinyProduct) {
    return false;
  }
  if (IsLargeProduct(kernel)) return kernel.epilogue != Epilogue{};
  // The library has better code for one row, or a few columns, unless they suit dot products.
  return kernel.b.transposed || (kernel.m > 1 && kernel.n >= 8);
}

}  // namespace

CompiledKernel CompileForCpu(const MatMulKernel& kernel) {
  if (kernel.dtype == DType::kFloat64) {
    return ThenEpilogue<double>(kernel, ForEachProduct(kernel, MultiplyInPlace<double>));
  }
  if (kernel.packed || IsHalf(kernel.dtype) || SuitsBlocks(kernel)) return InBlocks(kernel);
  return ThenEpilogue<float>(kernel, LibraryProduct(kernel));
}

}  // namespace gpuyard::server
