#include "server/worker/cuda/window_source.h"

#include <algorithm>

namespace gpuyard::server {
namespace {

constexpr std::string_view kTapSource = R"(
struct Tap { Index x[3]; Index offset; bool inside, covered; };
INLINE Tap along(const Params& p, int axis, Tap tap, Index output, Index step) {
  const Index padded = output * (Index)p.stride[axis] + step * (Index)p.dilation[axis];
  tap.x[axis] = padded - (Index)p.pad[axis];
  tap.offset = tap.offset * (Index)p.input[axis] + tap.x[axis];
  tap.inside &= tap.x[axis] < (Index)p.input[axis];
  tap.covered &= padded < (Index)p.padded_input[axis];
  return tap;
}
template <typename Visit>
INLINE void for_each_tap(const Params& p, Index position, Visit visit) {
  const Index column = take(position, p.output[2]);
  const Index row = take(position, p.output[1]);
  ROLLED for (Index d = 0; d < (Index)p.taps[0]; ++d) {
    const Tap in_plane = along(p, 0, {{0, 0, 0}, 0, true, true}, position, d);
    ROLLED for (Index h = 0; h < (Index)p.taps[1]; ++h) {
      const Tap in_row = along(p, 1, in_plane, row, h);
      for (Index w = 0; w < (Index)p.taps[2]; ++w) visit(along(p, 2, in_row, column, w));
    }
  }
}
)";

std::vector<int64_t> EachAxis(const Window& window, int64_t WindowAxis::* size) {
  return {window[0].*size, window[1].*size, window[2].*size};
}

}  // namespace

SourceBuilder WindowSource(const Window& window, int64_t largest_index) {
  std::vector<int64_t> padded_input;
  for (const WindowAxis& axis : window) {
    padded_input.push_back(axis.pad_begin + axis.input + axis.pad_end);
    const int64_t reach = (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation;
    largest_index = std::max({largest_index, padded_input.back(), reach});
  }
  SourceBuilder source(largest_index);
  source.IndexArray("input", EachAxis(window, &WindowAxis::input));
  source.IndexArray("padded_input", padded_input);
  source.IndexArray("taps", EachAxis(window, &WindowAxis::taps));
  source.IndexArray("stride", EachAxis(window, &WindowAxis::stride));
  source.IndexArray("dilation", EachAxis(window, &WindowAxis::dilation));
  source.IndexArray("pad", EachAxis(window, &WindowAxis::pad_begin));
  source.Divisors("output", EachAxis(window, &WindowAxis::output));
  source.Parameter("Index", "input_volume", Volume(window, &WindowAxis::input));
  source.Divisor("output_volume", Volume(window, &WindowAxis::output));
  source.Append(kTapSource);
  return source;
}

}  // namespace gpuyard::server
