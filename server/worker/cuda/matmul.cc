#include "common/status_macros.h"
#include "server/protocol/strides.h"
#include "server/worker/cuda/biased_product.h"
#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {
namespace {

Product ProductOf(MatMulKernel kernel) {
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
