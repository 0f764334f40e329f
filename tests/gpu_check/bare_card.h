// What a card can do without gpuyard, by direct calls to the driver and cuBLAS.
#pragma once

#include <map>
#include <string>

#include "gpuyard/tensor.h"

namespace gpuyard {

// Both the card and the server are timed by the median of a few timings of several runs.
inline constexpr int kTimings = 3;
inline constexpr int kRunsPerTiming = 10;

struct BareCard {
  double copy_bytes_per_second = 0;  // Read and written, so a copy counts twice.
  std::map<DType, double> product_seconds;
};

// Copies `copy_bytes`, and squares each matrix, which must be no larger. It leaves no context.
absl::StatusOr<BareCard> MeasureBareCard(const std::string& pci_id, int64_t copy_bytes,
                                         const std::vector<Tensor>& matrices);

}  // namespace gpuyard
