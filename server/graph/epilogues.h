// Finds a bias, a residual and a ReLU that a product or a convolution can do as it writes.
#pragma once

#include "server/graph/readings.h"

namespace gpuyard::server {

struct FoldedEpilogue {
  int32_t producer = kNone;  // The product or the convolution.
  // Each is kNone if there is none to add.
  int32_t bias = kNone;
  int32_t residual = kNone;
  bool relu = false;
  // The expressions whose work it does, from the root to the producer.
  absl::InlinedVector<int32_t, 8> covered;
};

// Nothing unless the producer's kernel can give all of `root`, and nothing else reads the steps
// between them.
std::optional<FoldedEpilogue> FindEpilogue(const Expressions& expressions,
                                           std::span<const int32_t> reads, int32_t root);

}  // namespace gpuyard::server
