// Index arithmetic shared by products, convolutions and pools.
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

// Cuts a length into nearly equal parts, at multiples of a unit.
struct Cuts {
  Cuts(int64_t length, int64_t unit, int64_t most)
      : length(length),
        unit(unit),
        units(DivideUp(length, unit)),
        parts(DivideUp(units, most / unit)) {}

  IndexRange operator[](int64_t part) const { return {Start(part), Start(part + 1)}; }
  int64_t Start(int64_t part) const { return std::min(units * part / parts * unit, length); }
  int64_t Longest() const { return DivideUp(units, parts) * unit; }

  int64_t length;
  int64_t unit;
  int64_t units;
  int64_t parts;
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
