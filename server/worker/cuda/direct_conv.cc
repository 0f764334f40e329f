// Convolutions with too little work in a group for a product.
#include "common/status_macros.h"
#include "server/worker/cuda/conv.h"
#include "server/worker/cuda/window_source.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kDepthwiseFilters = 32;
// A block's weights must fit in shared memory, and a strip's inputs in registers.
constexpr int64_t kMostDepthwiseTaps = 169;
constexpr int64_t kMostStripInputs = 32;

constexpr std::string_view kAnyConvSource = R"(
KERNEL {
  const Index i = thread_index(1);
  if (i >= p.count) return;
  Index image = i;
  const Index filter = take(image, p.out_channels);
  const Index position = take(image, p.output_volume);
  Index group = filter;
  take(group, p.filters);
  const T* const in = p.in + image * p.input_volume * p.in_channels + group * p.channels;
  const T* weight = p.weights + filter * p.depth;
  Value sum = 0;
  for_each_tap(p, position, [&](const Tap& tap) {
    for (Index channel = 0; channel < p.channels; ++channel) {
      const Value value = tap.inside ? widen(in[tap.offset * p.in_channels + channel]) : (Value)0;
      sum = fma(value, widen(*weight++), sum);
    }
  });
  p.out[i] = finish(p, sum, filter, i);
}
)";

// A warp has 32 neighbouring filters, and a strip of outputs along the last axis. It loads each row
// of inputs once for all the taps of the strip.
constexpr std::string_view kDepthwiseSource = R"(
constexpr int kInputs = (kStrip - 1) * kStride + (kWidthTaps - 1) * kDilation + 1;
KERNEL {
  __shared__ Value weights[32][kTaps | 1];
  Index strip = blockIdx.x;
  const Index first_filter = take(strip, p.filter_tiles) * 32;
  for (int i = threadIdx.x; i < 32 * kTaps; i += kThreads) {
    const Index at = least(first_filter * kTaps + i, p.out_channels.size * kTaps - 1);
    weights[i / kTaps][i % kTaps] = widen(p.weights[at]);
  }
  __syncthreads();
  const Index filter = first_filter + threadIdx.x % 32;
  strip = strip * (kThreads / 32) + threadIdx.x / 32;
  if (filter >= p.out_channels.size || strip >= p.strips) return;
  const Index column = take(strip, p.row_strips) * kStrip;
  const Index first_output = (strip * p.output[2].size + column) * p.out_channels.size + filter;
  const Index row = take(strip, p.output[1]), plane = take(strip, p.output[0]);
  Index channel = filter;
  take(channel, p.filters);
  const Value* weight = weights[threadIdx.x % 32];
  Value sums[kStrip] = {};
  ROLLED for (Index d = 0; d < (Index)p.taps[0]; ++d) {
    const Tap in_plane = along(p, 0, {{0, 0, 0}, strip, true, true}, plane, d);
    ROLLED for (Index h = 0; h < (Index)p.taps[1]; ++h, weight += kWidthTaps) {
      const Tap start = along(p, 1, in_plane, row, h);
      const Index x = column * kStride - (Index)p.pad[2];
      const Index first = (start.offset * (Index)p.input[2] + x) * p.in_channels + channel;
      Value inputs[kInputs];
      UNROLLED for (int i = 0; i < kInputs; ++i) {
        const bool inside = start.inside && x + i < (Index)p.input[2];
        inputs[i] = inside ? widen(p.in[first + i * p.in_channels]) : (Value)0;
      }
      UNROLLED for (int w = 0; w < kWidthTaps; ++w) {
        UNROLLED for (int i = 0; i < kStrip; ++i) {
          sums[i] = fma(inputs[i * kStride + w * kDilation], weight[w], sums[i]);
        }
      }
    }
  }
  UNROLLED for (int i = 0; i < kStrip; ++i) {
    const Index index = first_output + i * p.out_channels.size;
    if (column + i < p.output[2].size) p.out[index] = finish(p, sums[i], filter, index);
  }
}
)";

// Long strips load the least, but a small tensor needs short ones to fill the card. 0 if none fits.
int64_t StripLength(const Gpu& gpu, const ConvKernel& kernel) {
  const ConvCounts counts(kernel);
  if (counts.channels != 1 || counts.taps > kMostDepthwiseTaps ||
      kernel.out_channels < kDepthwiseFilters / 4) {
    return 0;
  }
  const WindowAxis& width = kernel.window[2];
  const int64_t threads_wanted = gpu.multiprocessors() * kBlockThreads * 2;
  for (const int64_t strip : {8, 2}) {
    const int64_t inputs = (strip - 1) * width.stride + (width.taps - 1) * width.dilation + 1;
    const bool fills = counts.rows * kernel.out_channels / strip >= threads_wanted;
    if (inputs <= kMostStripInputs && (strip == 2 || fills)) return strip;
  }
  return 0;
}

}  // namespace

absl::StatusOr<CompiledKernel> CompileDirectConv(Gpu& gpu, const ConvKernel& kernel) {
  const ConvCounts counts(kernel);
  SourceBuilder source = WindowSource(kernel.window, counts.largest);
  source.ElementType(kernel.dtype);
  AddEpilogue(kernel, source);
  source.Parameter("Index", "in_channels", kernel.in_channels);
  source.Divisor("out_channels", kernel.out_channels);
  source.Divisor("filters", counts.filters);
  Grid grid;
  if (const int64_t strip = StripLength(gpu, kernel); strip > 0) {
    const WindowAxis& width = kernel.window[2];
    const int64_t strips = counts.rows / width.output * DivideUp(width.output, strip);
    const int64_t filter_tiles = DivideUp(kernel.out_channels, kDepthwiseFilters);
    source.Constant("kStrip", strip);
    source.Constant("kTaps", counts.taps);
    source.Constant("kWidthTaps", width.taps);
    source.Constant("kStride", width.stride);
    source.Constant("kDilation", width.taps > 1 ? width.dilation : 1);
    source.Parameter("Index", "strips", strips);
    source.Divisor("row_strips", DivideUp(width.output, strip));
    source.Divisor("filter_tiles", filter_tiles);
    source.Append(kDepthwiseSource);
    grid.x = DivideUp(strips, kBlockThreads / kDepthwiseFilters) * filter_tiles;
  } else {
    source.Parameter("Index", "count", counts.rows * kernel.out_channels);
    source.Parameter("Index", "channels", counts.channels);
    source.Parameter("Index", "depth", counts.depth);
    source.Append(kAnyConvSource);
    grid.x = DivideUp(counts.rows * kernel.out_channels, kBlockThreads);
  }
  ASSIGN_OR_RETURN(LoadedKernel loaded, gpu.Load(source));
  return [loaded = std::move(loaded), grid, kernel](const Launch& launch) mutable {
    return loaded.Run(launch.lane, grid, EpilogueWords(kernel, launch));
  };
}

}  // namespace gpuyard::server
