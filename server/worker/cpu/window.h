// Index arithmetic shared by convolutions and pools.
#pragma once

#include <algorithm>

#include "server/protocol/kernel.h"
#include "server/worker/cpu/parallel.h"

namespace gpuyard::server {

struct IndexRange {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

// The i in [0, count) for which first + i * step is in [0, limit).
inline IndexRange IndicesWithin(int64_t first, int64_t step, int64_t count, int64_t limit) {
  const int64_t begin = first >= 0 ? 0 : std::min(DivideUp(-first, step), count);
  if (first + (count - 1) * step < limit) return {begin, count};
  return {begin, first >= limit ? begin : std::max(DivideUp(limit - first, step), begin)};
}

// The outputs whose taps are all inside the input.
inline IndexRange MiddleOutputs(const WindowAxis& axis) {
  return IndicesWithin(-axis.pad_begin, axis.stride, axis.output,
                       axis.input - (axis.taps - 1) * axis.dilation);
}

}  // namespace gpuyard::server
