#include <cstring>
#include <memory>

#include "server/worker/cpu/tile_program.h"

namespace gpuyard::server {
namespace {

// Whether the lanes that pad these elements to a granule are on the same page, and so can be read.
bool PaddingIsReadable(const std::byte* first, int64_t count, int64_t element_bytes) {
  constexpr uintptr_t kSmallestPage = 4096;
  const uintptr_t before = reinterpret_cast<uintptr_t>(first) - 1;
  const uintptr_t last = before + count * element_bytes;
  return (last ^ (before + RoundUp(count, kGranule) * element_bytes)) < kSmallestPage;
}

template <typename T>
void FillGranule(const std::byte* element, std::byte* granule) {
  T value;
  std::memcpy(&value, element, sizeof(T));
  for (int64_t i = 0; i < kGranule; ++i) std::memcpy(granule + i * sizeof(T), &value, sizeof(T));
}

}  // namespace

// Every place has a fixed address, so a launch sets nothing up. Most pages are never touched.
struct TileRunner::Workspace {
  Workspace() {
    for (size_t i = 0; i < kPlaceCount; ++i) {
      frame.places[i] = i < kFirstUniformPlace ? tiles[i] : granules[i - kFirstUniformPlace];
    }
  }

  static Workspace& OfThisThread() {
    thread_local const std::unique_ptr<Workspace> workspace = std::make_unique<Workspace>();
    return *workspace;
  }

  alignas(64) std::byte tiles[kFirstUniformPlace][kTile * sizeof(double)];
  std::byte granules[kPlaceCount - kFirstUniformPlace][kGranule * sizeof(double)];
  TileFrame frame;
};

TileRunner::TileRunner(const TileProgram& program, const Launch& launch)
    : program_(program), launch_(launch), workspace_(Workspace::OfThisThread()) {
  workspace_.frame.faults = program.faults;
  workspace_.frame.next_output = 0;
  for (size_t i = 0; i < program.sources.size(); ++i) {
    const TileProgram::Source& source = program.sources[i];
    if (source.access != Access::kScalar) continue;
    const std::byte* element = launch.inputs[source.buffer] + source.offset * source.element_bytes;
    std::byte* granule = workspace_.frame.places[i] = workspace_.tiles[i];
    if (source.element_bytes == 1) FillGranule<uint8_t>(element, granule);
    if (source.element_bytes == 2) FillGranule<uint16_t>(element, granule);
    if (source.element_bytes == 4) FillGranule<uint32_t>(element, granule);
    if (source.element_bytes == 8) FillGranule<uint64_t>(element, granule);
  }
  RunSteps(program.prologue, kGranule);
}

inline void TileRunner::RunSteps(const TileProgram::Sequence& sequence, int64_t count) {
  workspace_.frame.links = sequence.links.data();
  for (const TileStep& step : sequence.steps) step.run(step, workspace_.frame, count);
}

// Elements that lie side by side are read where they are.
inline std::byte* TileRunner::Fetch(size_t input, int64_t start, int64_t count) {
  const TileProgram::Source& source = program_.sources[input];
  std::byte* const tile = workspace_.tiles[input];
  if (source.access == Access::kScalar) return tile;
  std::byte* const buffer = source.buffer < 0 ? nullptr : launch_.inputs[source.buffer];
  if (source.access == Access::kStrided) {
    const auto& [read, layout] = program_.views[source.view];
    const int64_t row = layout.shape.back();
    if (buffer == nullptr || layout.strides.back() != 1 || start % row + count > row) {
      read(buffer, source.offset, layout, start, count, tile);
      return tile;
    }
    start = ViewOffset(layout.shape, layout.strides, start);
  }
  std::byte* const first = buffer + (source.offset + start) * source.element_bytes;
  if (source.access == Access::kDense) {
    workspace_.frame.next_input = reinterpret_cast<uintptr_t>(first) + count * source.element_bytes;
  }
  if (PaddingIsReadable(first, count, source.element_bytes)) return first;
  std::memcpy(tile, first, count * source.element_bytes);
  return tile;
}

const std::byte* TileRunner::Evaluate(int64_t start, int64_t count) {
  const size_t inputs = program_.sources.size();
  for (size_t i = 0; i < inputs; ++i) workspace_.frame.places[i] = Fetch(i, start, count);
  RunSteps(program_.body, count);
  return workspace_.frame.places[program_.result];
}

void TileRunner::Write(int64_t start, int64_t count) {
  std::byte* const output = launch_.output + start * program_.output_bytes;
  const bool padded = count % kGranule != 0;
  workspace_.frame.places[kOutputPlace] = padded ? workspace_.tiles[kOutputPlace] : output;
  const uintptr_t next = reinterpret_cast<uintptr_t>(output) + count * program_.output_bytes;
  workspace_.frame.next_input = workspace_.frame.next_output = count == kTile ? next : 0;
  const std::byte* results = Evaluate(start, count);
  if (padded) std::memcpy(output, results, count * program_.output_bytes);
}

}  // namespace gpuyard::server
