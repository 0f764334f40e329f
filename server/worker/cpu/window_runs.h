// Walks the outputs of a convolution with narrow groups, or of a pool, whose channels are last.
#pragma once

#include "server/worker/cpu/block_loops.h"
#include "server/worker/cpu/window.h"

namespace gpuyard::server {

// One output's window along one axis.
struct AxisTaps {
  AxisTaps(const WindowAxis& axis, int64_t output) {
    const int64_t start = output * axis.stride - axis.pad_begin;
    const IndexRange taps = IndicesWithin(start, axis.dilation, axis.taps, axis.input);
    skipped = taps.begin;
    begin = start + taps.begin * axis.dilation;
    end = start + taps.end * axis.dilation;
    inside = taps.size();
    padded = IndicesWithin(start + axis.pad_begin, axis.dilation, axis.taps,
                           axis.pad_begin + axis.input + axis.pad_end)
                 .size();
  }

  int64_t skipped;  // The count of taps before the input.
  int64_t begin;    // Positions in the input, a dilation apart.
  int64_t end;
  int64_t inside;
  int64_t padded;  // The count of taps inside the input or its padding.
};

// Calls `loop` for all the outputs. The pointers of `whole` are to whole tensors, and x has
// `channels` of its own. `counted` says which taps an average divides by.
template <typename T>
void ForEachWindowRun(const Window& window, int64_t images, int64_t channels,
                      const WindowRun<T>& whole, void (*loop)(const WindowRun<T>&),
                      int64_t AxisTaps::* counted = &AxisTaps::inside) {
  const WindowAxis& depth = window[0];
  const WindowAxis& height = window[1];
  const WindowAxis& width = window[2];
  const IndexRange middle = MiddleOutputs(width);
  const auto run_outputs = [&](int64_t begin, int64_t end) {
    WindowRun<T> run = whole;
    run.x_step = width.stride * channels;
    for (int64_t row = begin / width.output; begin < end; ++row) {
      const AxisTaps z(depth, row / height.output % depth.output);
      const AxisTaps y(height, row % height.output);
      const int64_t image = row / (depth.output * height.output);
      const int64_t line = ((image * depth.input + z.begin) * height.input + y.begin) * width.input;
      const int64_t row_end = std::min(end, (row + 1) * width.output);
      for (; begin < row_end; begin += run.outputs) {
        const int64_t column = begin - row * width.output;
        const AxisTaps x(width, column);
        const bool in_middle = column >= middle.begin && column < middle.end;
        run.outputs = in_middle ? std::min(middle.end - column, row_end - begin) : 1;
        run.axes = {
            {{z.inside, depth.dilation * height.input * width.input * channels,
              height.taps * width.taps * whole.tap_weights},
             {y.inside, height.dilation * width.input * channels, width.taps * whole.tap_weights},
             {x.inside, width.dilation * channels, whole.tap_weights}}};
        run.divisor = static_cast<T>(z.*counted * y.*counted * x.*counted);
        run.y = whole.y + begin * whole.channels;
        if (whole.residual != nullptr) run.residual = whole.residual + begin * whole.channels;
        if (z.inside * y.inside * x.inside > 0) {
          run.x = whole.x + (line + x.begin) * channels;
          const int64_t tap = (z.skipped * height.taps + y.skipped) * width.taps + x.skipped;
          if (whole.weights != nullptr) run.weights = whole.weights + tap * whole.tap_weights;
        }
        loop(run);
      }
    }
  };
  const int64_t work =
      std::max(whole.channels, std::ssize(whole.filter_vectors) * whole.tap_weights) *
      Volume(window, &WindowAxis::taps);
  // Whole rows, unless they are very long.
  const int64_t grain =
      RoundUp(DivideUp(kThreadBytes / 2, work), std::min<int64_t>(width.output, 256));
  ParallelFor(images * Volume(window, &WindowAxis::output), grain, run_outputs);
}

}  // namespace gpuyard::server
