#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {

absl::StatusOr<CompiledKernel> CompileAttention(Gpu&, const AttentionKernel&) {
  return absl::UnimplementedError("no plan has this kernel yet");
}

}  // namespace gpuyard::server
