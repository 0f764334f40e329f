// Temporary memory, and the float32 copies of half types that go in it.
#pragma once

#include <cstdlib>
#include <memory>

#include "server/protocol/scratch_limits.h"
#include "server/worker/backend.h"

namespace gpuyard::server {

struct FreeScratch {
  void operator()(std::byte* memory) const { std::free(memory); }
};
using Scratch = std::unique_ptr<std::byte, FreeScratch>;

// Aligned like a buffer, and not cleared.
absl::StatusOr<Scratch> AllocateScratch(int64_t bytes);

// The same, but the thread keeps it for its next call. `bytes` is at most kScratchBytes.
absl::StatusOr<std::byte*> ThreadScratch(int64_t bytes);

// The greatest divisor of `count` whose items fit in kScratchBytes, or 1.
int64_t ItemsPerChunk(int64_t count, int64_t item_bytes);

// Between `count` elements of a half type and as many floats.
void WidenHalves(DType dtype, const std::byte* halves, float* floats, int64_t count);
void NarrowToHalves(DType dtype, const float* floats, std::byte* halves, int64_t count);
// From rows that are `leading` elements apart, to dense ones.
void WidenRows(DType dtype, const std::byte* halves, int64_t leading, int64_t rows, int64_t columns,
               float* floats);

}  // namespace gpuyard::server
