#pragma once

#include "server/worker/cuda/blas.h"
#include "server/worker/cuda/epilogue.h"

namespace gpuyard::server {

// A product that cuBLASLt finishes as it stores the result, which saves passes over it. Null if
// cuBLASLt has no kernel for it, or is not to be trusted with it.
LibraryKernel MakeFusedProduct(Gpu& gpu, Blas& blas, const MatMulKernel& kernel);

}  // namespace gpuyard::server
