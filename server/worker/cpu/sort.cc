#include "server/worker/cpu/kernels.h"

namespace gpuyard::server {

CompiledKernel CompileForCpu(const SortKernel&) {
  return [](const Launch&) { return absl::UnimplementedError("no plan has this kernel yet"); };
}

}  // namespace gpuyard::server
