#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {

absl::StatusOr<CompiledKernel> CompileRow(Gpu&, const RowKernel&) {
  return absl::UnimplementedError("no plan has this kernel yet");
}

}  // namespace gpuyard::server
