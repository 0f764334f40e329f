#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {

absl::StatusOr<CompiledKernel> CompileSort(Gpu&, const SortKernel&) {
  return absl::UnimplementedError("no plan has this kernel yet");
}

}  // namespace gpuyard::server
