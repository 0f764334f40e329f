// Prints how the planner expects reference program B to scale. Nothing is run.

#include <absl/strings/str_format.h>

#include "tests/server/modelled_scaling.h"

int main() try {
  using gpuyard::server::kOnHost;
  using gpuyard::server::PlanPowers;
  absl::PrintF("MODELLED, not measured: unpinned B at N = 10000, 4 TFLOP/s GPUs, 12 GB/s links\n");
  for (const int32_t holder : {kOnHost, 0}) {
    const double one = PlanPowers(1, holder).predicted_seconds;
    absl::PrintF("  inputs resident on %s\n    1 GPU   %5.2f s\n",
                 holder == kOnHost ? "the host" : "GPU:0", one);
    for (const auto& [gpus, target] : gpuyard::server::kScalingTargets) {
      const double seconds = PlanPowers(gpus, holder).predicted_seconds;
      absl::PrintF("    %d GPUs  %5.2f s  %.2fx  at least %.1fx: %s\n", gpus, seconds,
                   one / seconds, target, one / seconds >= target ? "met" : "MISSED");
    }
  }
} catch (const std::exception& error) {
  absl::FPrintF(stderr, "%s\n", error.what());
  return 1;
}
