#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {

absl::StatusOr<CompiledKernel> CompileScatter(Gpu&, const ScatterKernel&) {
  return absl::UnimplementedError("no plan has this kernel yet");
}

}  // namespace gpuyard::server
