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

int64_t RoomForFloats(int64_t elements) { return RoundUp(4 * elements, kBufferAlignment); }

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

int64_t Chunks::ScratchBytes() const {
  int64_t bytes = RoomForFloats(output_elements);
  for (const int64_t elements : input_elements) bytes += RoomForFloats(elements);
  return bytes;
}

CompiledKernel ThroughFloat32(DType dtype, Chunks chunks, CompiledKernel chunk_kernel) {
  return [dtype, chunks = std::move(chunks),
          chunk_kernel = std::move(chunk_kernel)](const Launch& launch) -> absl::Status {
    const std::vector<int64_t>& sizes = chunks.input_elements;
    ASSIGN_OR_RETURN(const Scratch scratch, AllocateScratch(chunks.ScratchBytes()));
    std::vector<std::byte*> inputs(sizes.size());
    std::byte* next = scratch.get();
    for (size_t i = 0; i < sizes.size(); next += RoomForFloats(sizes[i++])) {
      inputs[i] = next;
      if (i > 0) WidenHalves(dtype, launch.inputs[i], reinterpret_cast<float*>(next), sizes[i]);
    }
    for (int64_t chunk = 0; chunk < chunks.count; ++chunk) {
      WidenHalves(dtype, launch.inputs[0] + 2 * chunk * sizes[0],
                  reinterpret_cast<float*>(inputs[0]), sizes[0]);
      RETURN_IF_ERROR(chunk_kernel({.inputs = inputs, .output = next}));
      NarrowToHalves(dtype, reinterpret_cast<float*>(next),
                     launch.output + 2 * chunk * chunks.output_elements, chunks.output_elements);
    }
    return absl::OkStatus();
  };
}

}  // namespace gpuyard::server
