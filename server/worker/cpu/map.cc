// MapKernels with no reduction: copies, and programs.

#include <algorithm>
#include <cstring>

#include "server/worker/cpu/block_loops.h"
#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/parallel.h"
#include "server/worker/cpu/tile_program.h"

namespace gpuyard::server {
namespace {

// Covers the output with rectangles, for a view that is contiguous down their columns. Within one,
// each cache line of the view is used up before it is evicted.
struct Rectangles {
  // Nothing, if the view is better read in row-major order.
  static std::optional<Rectangles> For(const StridedLayout& view, int64_t height, int64_t width) {
    constexpr int64_t kShortestSide = 8;
    if (view.shape.back() < kShortestSide || std::abs(view.strides.back()) < kShortestSide)
      return {};
    int64_t pitch = view.shape.back();
    for (size_t axis = view.shape.size() - 1; axis-- > 0; pitch *= view.shape[axis]) {
      if (view.strides[axis] != 1 || view.shape[axis] < kShortestSide) continue;
      return Rectangles{
          ElementCount(view.shape), view.shape[axis], view.shape.back(), pitch, height, width};
    }
    return {};
  }

  int64_t Across() const { return DivideUp(columns, width); }
  int64_t Down() const { return DivideUp(rows, height); }
  int64_t Count() const { return elements / (rows * columns) * Down() * Across(); }
  int64_t Area() const { return std::min(height, rows) * std::min(width, columns); }

  struct Rectangle {
    int64_t first;  // A row-major index.
    int64_t height;
    int64_t width;
  };

  Rectangle operator[](int64_t index) const {
    const int64_t column = index % Across() * width;
    const int64_t row = index / Across() % Down() * height;
    const int64_t matrix = index / (Across() * Down());
    const int64_t between = pitch / columns;  // The dimensions between the two, as one.
    return {(matrix / between * rows + row) * pitch + matrix % between * columns + column,
            std::min(height, rows - row), std::min(width, columns - column)};
  }

  int64_t elements;
  int64_t rows;
  int64_t columns;
  int64_t pitch;  // From one row of the output to the next.
  int64_t height;
  int64_t width;
};

constexpr int64_t kTransposeSide = 64;

// Through a small buffer, since strides that are powers of two crowd into a few cache sets.
template <typename T>
void Transpose(const std::byte* input, int64_t input_pitch, std::byte* output, int64_t output_pitch,
               int64_t height, int64_t width) {
  T buffer[kTransposeSide][kTransposeSide];
  for (int64_t column = 0; column < width; ++column) {
    std::copy_n(reinterpret_cast<const T*>(input) + column * input_pitch, height, buffer[column]);
  }
  if constexpr (std::is_floating_point_v<T>) {
    BlocksOf<T>().transpose(&buffer[0][0], kTransposeSide, width, height,
                            reinterpret_cast<T*>(output), output_pitch);
  } else {
    for (int64_t row = 0; row < height; ++row) {
      T* to = reinterpret_cast<T*>(output) + row * output_pitch;
#pragma GCC unroll 4
      for (int64_t column = 0; column < width; ++column) to[column] = buffer[column][row];
    }
  }
}

CompiledKernel CompileTranspose(const MapInput& input, StridedLayout layout,
                                Rectangles rectangles) {
  const int64_t size = DTypeSize(input.dtype);
  const auto transpose = size == 1   ? Transpose<uint8_t>
                         : size == 2 ? Transpose<uint16_t>
                         : size == 4 ? Transpose<float>
                                     : Transpose<double>;
  return [=, buffer = input.buffer, offset = input.offset,
          layout = std::move(layout)](const Launch& launch) {
    const int64_t grain = DivideUp(kThreadBytes / 8, rectangles.Area());
    ParallelFor(rectangles.Count(), grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const auto [first, height, width] = rectangles[i];
        const int64_t position = offset + ViewOffset(layout.shape, layout.strides, first);
        transpose(launch.inputs[buffer] + position * size, layout.strides.back(),
                  launch.output + first * size, rectangles.pitch, height, width);
      }
    });
    return absl::OkStatus();
  };
}

CompiledKernel CompileCopy(const Shape& shape, const MapInput& input) {
  StridedLayout layout = MergedLayout(shape, input.strides);
  if (const auto rectangles = Rectangles::For(layout, kTransposeSide, kTransposeSide)) {
    return CompileTranspose(input, std::move(layout), *rectangles);
  }
  return [layout = std::move(layout), gather = Loops()[input.dtype].gather,
          count = ElementCount(shape), size = DTypeSize(input.dtype), buffer = input.buffer,
          offset = input.offset](const Launch& launch) {
    ParallelFor(count, kThreadBytes / size, [&](int64_t begin, int64_t end) {
      gather(launch.inputs[buffer], offset, layout, begin, end - begin,
             launch.output + begin * size);
    });
    return absl::OkStatus();
  };
}

CompiledKernel InRectangles(TileProgram program, Rectangles rectangles) {
  return [program = std::move(program), rectangles](const Launch& launch) {
    const int64_t grain = DivideUp(program.grain, rectangles.Area());
    ParallelFor(rectangles.Count(), grain, [&](int64_t begin, int64_t end) {
      TileRunner runner(program, launch);
      for (int64_t i = begin; i < end; ++i) {
        const auto [first, height, width] = rectangles[i];
        for (int64_t row = 0; row < height; ++row)
          runner.Write(first + row * rectangles.pitch, width);
      }
    });
    return absl::OkStatus();
  };
}

}  // namespace

CompiledKernel CompileForCpu(const MapKernel& kernel, FaultLog& faults) {
  if (kernel.reduction.has_value()) return CompileReduction(kernel, faults);
  if (kernel.program.empty() && kernel.inputs.back().buffer >= 0) {
    return CompileCopy(kernel.shape, kernel.inputs.back());
  }
  TileProgram program = Translate(kernel, faults);
  for (const TileProgram::View& view : program.views) {
    // The lines that one row reads then fit in the first-level cache.
    constexpr int64_t kWidth = 256;
    const auto rectangles = Rectangles::For(view.layout, kTransposeSide, kWidth);
    if (rectangles.has_value() && rectangles->pitch > kWidth && rectangles->columns >= kWidth / 4) {
      return InRectangles(std::move(program), *rectangles);
    }
  }
  return [program = std::move(program), count = ElementCount(kernel.shape)](const Launch& launch) {
    ParallelFor(count, program.grain, [&](int64_t begin, int64_t end) {
      TileRunner runner(program, launch);
      for (; begin < end; begin += kTile) runner.Write(begin, std::min(kTile, end - begin));
    });
    return absl::OkStatus();
  };
}

}  // namespace gpuyard::server
