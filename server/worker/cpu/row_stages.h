// A RowKernel as a list of ordinary maps, which are run in turn on a few rows at a time.
#pragma once

#include <optional>
#include <vector>

#include "server/protocol/row_kernels.h"

namespace gpuyard::server {

struct RowStages {
  // Values that one stage leaves for later ones.
  struct Temporary {
    DType dtype;
    bool per_row;  // It has an element for each row, and not for each of the map's.
  };

  // Its map reads temporary i as the buffer RowKernel::buffers + i. The totals are the first
  // temporaries. The last stage writes the output.
  struct Stage {
    MapKernel map;
    bool per_row = false;
    std::optional<size_t> total;  // The total that its results are reduced to.
    std::optional<size_t> kept;   // The temporary that its results are kept in.
  };

  std::vector<Temporary> temporaries;
  std::vector<Stage> stages;
};

RowStages SplitIntoStages(const RowKernel& kernel);

}  // namespace gpuyard::server
