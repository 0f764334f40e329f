// The CPU's kernels. Each has finished when it returns.
#pragma once

#include "server/worker/backend.h"
#include "server/worker/cpu/fault_log.h"

namespace gpuyard::server {

CompiledKernel CompileForCpu(const ConcatKernel& kernel);
CompiledKernel CompileForCpu(const ConvKernel& kernel);
CompiledKernel CompileForCpu(const GatherKernel& kernel, FaultLog& faults);
CompiledKernel CompileForCpu(const MapKernel& kernel, FaultLog& faults);
CompiledKernel CompileForCpu(const MatMulKernel& kernel);
CompiledKernel CompileForCpu(const PoolKernel& kernel);
CompiledKernel CompileForCpu(const RandomUniformKernel& kernel);
CompiledKernel CompileForCpu(const RowKernel& kernel, FaultLog& faults);
CompiledKernel CompileForCpu(const AttentionKernel& kernel);
CompiledKernel CompileForCpu(const ScanKernel& kernel);
CompiledKernel CompileForCpu(const SortKernel& kernel);
CompiledKernel CompileForCpu(const ScatterKernel& kernel, FaultLog& faults);

// Gives `direct` itself, for a convolution that Winograd's method does not suit.
CompiledKernel WithWinograd(const ConvKernel& kernel, CompiledKernel direct);
// Nothing, for a convolution that is not depthwise or has an unusual window.
CompiledKernel CompileDepthwise(const ConvKernel& kernel);
// Nothing, for a convolution that is better done as products.
CompiledKernel CompileNarrowGroups(const ConvKernel& kernel);

// For a MapKernel that ends in one.
CompiledKernel CompileReduction(const MapKernel& kernel, FaultLog& faults);

}  // namespace gpuyard::server
