#include "common/status_macros.h"
#include "server/protocol/strides.h"
#include "server/worker/cuda/fused_product.h"
#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {

absl::StatusOr<CompiledKernel> CompileProduct(Gpu& gpu, Blas& blas, const Product& product) {
  const FinishedResult result = {
      product.dtype, ElementCount(product.batch) * product.m * product.n / product.c.leading,
      product.c.leading, product.has_bias, product.epilogue};
  const auto make_plain = [&gpu, &blas, product, result] {
    return FinishByMaps(gpu, result, [&blas, product](const Launch& launch) {
      return blas.Multiply(launch.lane, product,
                           {launch.inputs[0], launch.inputs[1], launch.output});
    });
  };
  if (!product.has_bias && product.epilogue == Epilogue()) return make_plain();
  const auto make = [&gpu, &blas, product](bool relu) {
    Product asked = product;
    asked.epilogue.relu = relu;
    return MakeFusedProduct(gpu, blas, asked);
  };
  return PreferLibrary(gpu, result, make, make_plain);
}

absl::StatusOr<CompiledKernel> CompileMatMul(Gpu& gpu, Blas& blas, const MatMulKernel& kernel) {
  MatrixView c = {.leading = kernel.n,
                  .batch_strides = BroadcastStrides(kernel.batch, kernel.batch)};
  for (int64_t& stride : c.batch_strides) stride *= kernel.m * kernel.n;
  return CompileProduct(gpu, blas, {kernel, std::move(c)});
}

}  // namespace gpuyard::server
