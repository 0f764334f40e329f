// What fusion, which works from the outputs back, must know in advance about what lies behind an
// expression.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "server/graph/readings.h"

namespace gpuyard::server {

// Says that an expression follows, by element ops and views, from a reduction that a RowKernel can
// do.
struct RowMark {
  int64_t length = 0;    // Of the rows. 0 if it does not.
  bool per_row = false;  // It has one element for each row, and not yet whole rows again.
};

class Lookahead {
 public:
  Lookahead(const Expressions& expressions, std::span<const int32_t> reads);

  RowMark RowsOf(int32_t id) const;
  // Its shape, with axes divided as they were before any reshapes. Loops over that can follow
  // broadcasts and views on both sides of those reshapes.
  const Shape& LoopsOf(int32_t id) const;

 private:
  void MarkRows(int32_t id, std::span<const int32_t> reads);
  void DivideLoops(int32_t id);

  const Expressions& expressions_;
  absl::flat_hash_map<int32_t, RowMark> rows_;
  absl::flat_hash_map<int32_t, Shape> loops_;
};

// The first of the last axes that make rows of this length, if whole axes do.
std::optional<size_t> RowAxis(const Shape& shape, int64_t length);
// Whether loops over `shape` read one element for each of their rows.
bool ReadsOncePerRow(const StridedView& view, const Shape& shape, int64_t length);
// Whether each of their rows reads one whole row, in order.
bool ReadsWholeRows(const StridedView& view, const Shape& shape, int64_t length);

}  // namespace gpuyard::server
