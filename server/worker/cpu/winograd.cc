// 3x3 convolutions by Winograd's F(2x2, 3x3), as in Lavin and Gray, "Fast algorithms for
// convolutional neural networks". A tile of 2x2 outputs takes 16 multiplications for each pair of
// channels, and not 36. Larger tiles would save more, but lose a digit of accuracy.

#include <omp.h>

#include <atomic>

#include "common/status_macros.h"
#include "server/worker/cpu/block_loops.h"
#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/scratch.h"
#include "server/worker/cpu/window.h"

namespace gpuyard::server {
namespace {

// Channels are taken this many at a time, so that the transformed filters stay in the cache.
constexpr int64_t kWinogradChannels = 128;
// A task transforms all its filters again, which this many tiles repay.
constexpr int64_t kMostTiles = 108;
// With few channels, fewer tiles keep the transformed input in the second-level cache.
constexpr int64_t kTilesOfFewChannels = 54;

// A task is some tiles, for some of the filters.
class WinogradConv {
 public:
  WinogradConv(const ConvKernel& kernel, CompiledKernel direct)
      : kernel_(kernel),
        direct_(std::move(direct)),
        across_(DivideUp(kernel.window[2].output, 2)),
        down_(DivideUp(kernel.window[1].output, 2)),
        channels_(kernel.in_channels, 1, kWinogradChannels),
        tiles_(kernel.batch * down_ * across_, loops_.strip_rows,
               kernel.in_channels <= 64 ? kTilesOfFewChannels : kMostTiles),
        filters_(kernel.out_channels, loops_.panel_columns,
                 RoundUp(kernel.out_channels, loops_.panel_columns)),
        zeros_(kWinogradChannels) {
    const int64_t threads = omp_get_max_threads();
    while (Count() % threads != 0 && Count() < 8 * threads) {
      Cuts& cuts = tiles_.Longest() > filters_.Longest() ? tiles_ : filters_;
      if (cuts.parts == cuts.units) break;
      ++cuts.parts;
    }
  }

  int64_t ScratchBytes() const {
    return 4 * kWinogradPoints * (channels_.parts * InputPitch() + FilterPitch() + SumPitch());
  }

  // The transforms take differences, which make NaN of an infinity. So such data goes the plain
  // way.
  absl::Status operator()(const Launch& launch) const {
    std::atomic<bool> finite = true;
    RETURN_IF_ERROR(ParallelTry(Count(), 1, [&](int64_t begin, int64_t end) -> absl::Status {
      ASSIGN_OR_RETURN(std::byte* const scratch, ThreadScratch(ScratchBytes()));
      for (int64_t task = begin; task < end; ++task) {
        if (!RunTask(launch, tiles_[task / filters_.parts], filters_[task % filters_.parts],
                     reinterpret_cast<float*>(scratch))) {
          finite = false;
        }
      }
      return absl::OkStatus();
    }));
    return finite ? absl::OkStatus() : direct_(launch);
  }

 private:
  using Places = std::array<int64_t, 4>;

  int64_t Count() const { return tiles_.parts * filters_.parts; }

  // From one point's matrix to the next. An odd count of cache lines spreads them over the cache.
  static int64_t Pitch(int64_t floats) { return RoundUp(floats, 32) + 16; }
  int64_t InputPitch() const { return Pitch(tiles_.Longest() * channels_.Longest()); }
  int64_t FilterPitch() const { return Pitch(channels_.Longest() * loops_.panel_columns); }
  int64_t SumPitch() const { return Pitch(tiles_.Longest() * loops_.panel_columns); }

  // Returns whether all its results were finite.
  bool RunTask(const Launch& launch, IndexRange tiles, IndexRange filters, float* scratch) const {
    float* const inputs = scratch;
    float* const panels = inputs + kWinogradPoints * channels_.parts * InputPitch();
    float* const sums = panels + kWinogradPoints * FilterPitch();
    std::array<Places, kMostTiles> places;
    for (int64_t i = 0; i < tiles.size(); ++i) {
      places[i] = TransformTile(reinterpret_cast<const float*>(launch.inputs[0]), tiles.begin + i,
                                i, inputs);
    }
    const auto at = [](std::byte* tensor, int64_t filter) {
      return reinterpret_cast<float*>(tensor) + filter;
    };
    bool finite = true;
    for (int64_t filter = filters.begin; filter < filters.end; filter += loops_.panel_columns) {
      const int64_t columns = std::min(loops_.panel_columns, filters.end - filter);
      for (int64_t part = 0; part < channels_.parts; ++part) {
        AddChannels(at(launch.inputs[1], filter * 9 * kernel_.in_channels), columns, part,
                    tiles.size(), inputs + kWinogradPoints * part * InputPitch(), panels, sums);
      }
      finite &= Blocks().winograd.output(
          {.places = std::span(places).first(tiles.size()),
           .columns = columns,
           .sums = sums,
           .tile_pitch = loops_.panel_columns,
           .point_pitch = SumPitch(),
           .y = at(launch.output, filter),
           .bias = kernel_.has_bias ? at(launch.inputs[2], filter) : nullptr,
           .residual = kernel_.epilogue.has_residual ? at(launch.inputs.back(), filter) : nullptr,
           .relu = kernel_.epilogue.relu});
    }
    return finite;
  }

  // It becomes row `row` of each point's matrix. Returns where its outputs go.
  Places TransformTile(const float* x, int64_t tile, int64_t row, float* inputs) const {
    const WindowAxis& height = kernel_.window[1];
    const WindowAxis& width = kernel_.window[2];
    const int64_t image = tile / (down_ * across_);
    const int64_t top = 2 * (tile / across_ % down_);
    const int64_t left = 2 * (tile % across_);
    for (int64_t part = 0; part < channels_.parts; ++part) {
      const IndexRange channels = channels_[part];
      std::array<const float*, kWinogradPoints> pixels;
      for (int64_t i = 0; i < kWinogradPoints; ++i) {
        const int64_t line = top + i / 4 - height.pad_begin;
        const int64_t column = left + i % 4 - width.pad_begin;
        const int64_t pixel = (image * height.input + line) * width.input + column;
        const bool inside = line >= 0 && line < height.input && column >= 0 && column < width.input;
        pixels[i] = inside ? x + pixel * kernel_.in_channels + channels.begin : zeros_.data();
      }
      Blocks().winograd.input(
          pixels, channels.size(),
          inputs + kWinogradPoints * part * InputPitch() + row * channels.size(), InputPitch());
    }
    Places places;
    for (int64_t i = 0; i < 4; ++i) {
      const int64_t pixel = (image * height.output + top + i / 2) * width.output + left + i % 2;
      const bool exists = top + i / 2 < height.output && left + i % 2 < width.output;
      places[i] = exists ? pixel * kernel_.out_channels : -1;
    }
    return places;
  }

  // Adds one part of the channels to each point's sums, for the filters that start at `weights`.
  void AddChannels(const float* weights, int64_t columns, int64_t part, int64_t tiles,
                   const float* inputs, float* panels, float* sums) const {
    const IndexRange channels = channels_[part];
    const int64_t tap_pitch = kernel_.in_channels * kPackedColumns;
    const int64_t panel = channels.size() * kPackedColumns;
    for (int64_t i = 0; i * kPackedColumns < columns; ++i) {
      Blocks().winograd.filters(weights + 9 * i * tap_pitch + channels.begin * kPackedColumns,
                                tap_pitch, panel, panels + i * panel, FilterPitch());
    }
    Strip<float> strip{.columns = RoundUp(columns, kPackedColumns),
                       .terms = channels.size(),
                       .a_leading = channels.size(),
                       .panel_pitch = panel,
                       .c_leading = loops_.panel_columns,
                       .addend_leading = loops_.panel_columns};
    for (int64_t point = 0; point < kWinogradPoints; ++point) {
      strip.panels = panels + point * FilterPitch();
      for (int64_t row = 0; row < tiles; row += strip.rows) {
        strip.rows = loops_.RowsOfStrip(tiles - row);
        strip.a = inputs + point * InputPitch() + row * strip.a_leading;
        strip.c = sums + point * SumPitch() + row * strip.c_leading;
        strip.addend = part == 0 ? nullptr : strip.c;
        strip.fetch = {reinterpret_cast<uintptr_t>(strip.a + strip.rows * strip.a_leading),
                       4 * strip.rows};
        loops_.multiply(strip);
      }
    }
  }

  BlockLoops<float> loops_ = BlocksOf<float>();
  ConvKernel kernel_;
  CompiledKernel direct_;
  int64_t across_;  // Tiles, in one image.
  int64_t down_;
  Cuts channels_;
  Cuts tiles_;
  Cuts filters_;
  std::vector<float> zeros_;  // A pixel of the padding.
};

}  // namespace

CompiledKernel WithWinograd(const ConvKernel& kernel, CompiledKernel direct) {
  // With less, the transforms cost more than they save.
  constexpr int64_t kFewestChannels = 24;
  constexpr int64_t kFewestTiles = 16;
  const auto& [depth, height, width] = kernel.window;
  const auto suits = [](const WindowAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output >= 4;
  };
  if (!kernel.packed || depth != WindowAxis() || !suits(height) || !suits(width) ||
      std::min(kernel.in_channels, kernel.out_channels) < kFewestChannels ||
      kernel.batch * DivideUp(height.output, 2) * DivideUp(width.output, 2) < kFewestTiles) {
    return direct;
  }
  WinogradConv conv(kernel, direct);
  if (conv.ScratchBytes() > kScratchBytes) return direct;
  return conv;
}

}  // namespace gpuyard::server
