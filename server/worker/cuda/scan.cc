#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {

absl::StatusOr<CompiledKernel> CompileScan(Gpu&, const ScanKernel&) {
  return absl::UnimplementedError("no plan has this kernel yet");
}

}  // namespace gpuyard::server
