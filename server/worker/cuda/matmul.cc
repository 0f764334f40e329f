#include <array>

#include "common/status_macros.h"
#include "server/protocol/strides.h"
#include "server/worker/cuda/biased_product.h"
#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {
namespace {

// With as few and as large matrices as the views allow.
Product ProductOf(MatMulKernel kernel) {
  std::array views = {kernel.a.batch_strides, kernel.b.batch_strides};
  MergeDimensions(kernel.batch, views);
  kernel.a.batch_strides = views[0];
  kernel.b.batch_strides = views[1];
  // Matrices that follow one another and meet the same B are one taller matrix.
  if (!kernel.a.transposed && views[0].back() == kernel.m * kernel.a.leading &&
      views[1].back() == 0) {
    kernel.m *= std::exchange(kernel.batch.back(), 1);
  }
  MatrixView c = {.leading = kernel.n,
                  .batch_strides = BroadcastStrides(kernel.batch, kernel.batch)};
  for (int64_t& stride : c.batch_strides) stride *= kernel.m * kernel.n;
  return {std::move(kernel), std::move(c)};
}

}  // namespace

absl::StatusOr<CompiledKernel> CompileMatMul(Gpu& gpu, Blas& blas, const MatMulKernel& kernel) {
  Product product = ProductOf(kernel);
  std::shared_ptr<BiasedProduct> fused =
      kernel.has_bias ? BiasedProduct::Create(blas, product) : nullptr;
  return [&gpu, &blas, product = std::move(product), fused = std::move(fused),
          fill = CompiledKernel()](const Launch& launch) mutable -> absl::Status {
    if (fused != nullptr) {
      RETURN_IF_ERROR(RequireComputeLane(launch.lane));
      const cublasStatus_t result = fused->Run(launch, gpu.StreamOf(launch.lane).handle());
      if (!IsRefusal(result)) return blas.library().Check(result, "cublasLtMatmul");
      fused = nullptr;
    }
    if (product.has_bias) {
      if (fill == nullptr) {
        const Shape output = {ElementCount(product.batch) * product.m, product.n, 1};
        ASSIGN_OR_RETURN(fill, CompileBiasFill(gpu, product.dtype, output));
      }
      RETURN_IF_ERROR(fill(launch));
    }
    return blas.Multiply(launch.lane, product, {launch.inputs[0], launch.inputs[1], launch.output});
  };
}

}  // namespace gpuyard::server
