// A MapKernel's program as steps on tiles, and the means to run it on a range of elements.
#pragma once

#include <vector>

#include "server/protocol/strides.h"
#include "server/worker/backend.h"
#include "server/worker/cpu/vector_math.h"

namespace gpuyard::server {

struct TileProgram {
  struct Sequence {
    std::vector<TileStep> steps;
    std::vector<ChainLink> links;
  };

  // How an input reaches the place with its index.
  struct Source {
    int64_t offset = 0;
    int32_t buffer = -1;
    Access access = Access::kStrided;
    uint8_t element_bytes = 0;
    uint8_t view = 0;  // If it is strided.
  };

  struct View {
    ViewLoop read = nullptr;
    StridedLayout layout;
  };

  std::vector<Source> sources;
  std::vector<View> views;
  Sequence prologue;  // Works out what is the same for every element, on one granule.
  Sequence body;
  uint16_t result = 0;  // With a reduction, the place of its operand. Otherwise the output's.
  uint8_t output_bytes = 0;
  int32_t grain = 0;  // Enough elements to repay waking a thread. A multiple of kTile.
  FaultLog* faults = nullptr;
};

TileProgram Translate(const MapKernel& kernel, FaultLog& faults);

StridedLayout MergedLayout(const Shape& shape, const Strides& strides);

// Uses its thread's scratch memory, so a thread may have only one at a time. Elements are named by
// their row-major index, and a count is at most kTile.
class TileRunner {
 public:
  TileRunner(const TileProgram& program, const Launch& launch);

  // For a kernel with a reduction: the program's results, as lanes. They last until the next call.
  const std::byte* Evaluate(int64_t start, int64_t count);
  // For any other: writes them to the output.
  void Write(int64_t start, int64_t count);

 private:
  struct Workspace;

  std::byte* Fetch(size_t input, int64_t start, int64_t count);
  void RunSteps(const TileProgram::Sequence& sequence, int64_t count);

  const TileProgram& program_;
  const Launch& launch_;
  Workspace& workspace_;
};

}  // namespace gpuyard::server
