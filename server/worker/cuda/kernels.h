// Turns each kind of kernel into launches on a GPU.
#pragma once

#include "server/worker/cuda/blas.h"
#include "server/worker/cuda/cudnn.h"
#include "server/worker/cuda/gpu.h"

namespace gpuyard::server {

absl::StatusOr<CompiledKernel> CompileMap(Gpu& gpu, const MapKernel& kernel);
absl::StatusOr<CompiledKernel> CompileMatMul(Gpu& gpu, Blas& blas, const MatMulKernel& kernel);
absl::StatusOr<CompiledKernel> CompileConv(Gpu& gpu, Blas& blas, Cudnn& cudnn,
                                           const ConvKernel& kernel);
absl::StatusOr<CompiledKernel> CompilePool(Gpu& gpu, const PoolKernel& kernel);
absl::StatusOr<CompiledKernel> CompileGather(Gpu& gpu, const GatherKernel& kernel);
absl::StatusOr<CompiledKernel> CompileConcat(Gpu& gpu, const ConcatKernel& kernel);
absl::StatusOr<CompiledKernel> CompileRandomUniform(Gpu& gpu, const RandomUniformKernel& kernel);
absl::StatusOr<CompiledKernel> CompileRow(Gpu& gpu, const RowKernel& kernel);
absl::StatusOr<CompiledKernel> CompileAttention(Gpu& gpu, const AttentionKernel& kernel);
absl::StatusOr<CompiledKernel> CompileScan(Gpu& gpu, const ScanKernel& kernel);
absl::StatusOr<CompiledKernel> CompileSort(Gpu& gpu, const SortKernel& kernel);
absl::StatusOr<CompiledKernel> CompileScatter(Gpu& gpu, const ScatterKernel& kernel);

// The matrices of C fill the output, whose rows are `c.leading` long, as the bias is.
absl::StatusOr<CompiledKernel> CompileProduct(Gpu& gpu, Blas& blas, const Product& product);

// Fills an output of [outer, length, inner] with the third input, a bias of [length].
absl::StatusOr<CompiledKernel> CompileBiasFill(Gpu& gpu, DType dtype, const Shape& output);

}  // namespace gpuyard::server
