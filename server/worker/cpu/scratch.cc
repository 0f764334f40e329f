#include "server/worker/cpu/scratch.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/worker/cpu/parallel.h"
#include "server/worker/cpu/vector_math.h"

namespace gpuyard::server {
namespace {

// Touches nothing past the last element.
void ConvertExactly(UnaryLoop loop, const std::byte* input, int64_t input_size, std::byte* output,
                    int64_t output_size, int64_t count) {
  const int64_t whole = count / kGranule * kGranule;
  ParallelFor(whole, kThreadBytes / 4, [&](int64_t begin, int64_t end) {
    loop(input + begin * input_size, output + begin * output_size, end - begin);
  });
  if (whole == count) return;
  alignas(float) std::byte rest[2][kGranule * sizeof(float)] = {};
  std::memcpy(rest[0], input + whole * input_size, (count - whole) * input_size);
  loop(rest[0], rest[1], kGranule);
  std::memcpy(output + whole * output_size, rest[1], (count - whole) * output_size);
}

}  // namespace

absl::StatusOr<Scratch> AllocateScratch(int64_t bytes) {
  void* memory = std::aligned_alloc(kBufferAlignment, RoundUp(bytes + 1, kBufferAlignment));
  if (memory != nullptr) return Scratch(static_cast<std::byte*>(memory));
  return absl::ResourceExhaustedError(absl::StrCat("the system refused ", BytesText(bytes)));
}

absl::StatusOr<std::byte*> ThreadScratch(int64_t bytes) {
  thread_local Scratch scratch;
  thread_local int64_t size = 0;
  if (bytes > size) {
    scratch.reset();
    size = 0;
    ASSIGN_OR_RETURN(scratch, AllocateScratch(bytes));
    size = bytes;
  }
  return scratch.get();
}

int64_t ItemsPerChunk(int64_t count, int64_t item_bytes) {
  int64_t items = std::clamp<int64_t>(kScratchBytes / item_bytes, 1, count);
  while (count % items != 0) --items;
  return items;
}

void WidenHalves(DType dtype, const std::byte* halves, float* floats, int64_t count) {
  ConvertExactly(Loops()[dtype].widen, halves, 2, reinterpret_cast<std::byte*>(floats), 4, count);
}

void NarrowToHalves(DType dtype, const float* floats, std::byte* halves, int64_t count) {
  ConvertExactly(Loops()[dtype].narrow, reinterpret_cast<const std::byte*>(floats), 4, halves, 2,
                 count);
}

void WidenRows(DType dtype, const std::byte* halves, int64_t leading, int64_t rows, int64_t columns,
               float* floats) {
  if (leading == columns) return WidenHalves(dtype, halves, floats, rows * columns);
  for (int64_t i = 0; i < rows; ++i) {
    WidenHalves(dtype, halves + 2 * i * leading, floats + i * columns, columns);
  }
}

}  // namespace gpuyard::server
