// Float32 depthwise convolutions with the usual windows. A band of lines and a few channels are
// copied with their padding into a small buffer, so that the loops meet no edges.

#include <omp.h>

#include "common/status_macros.h"
#include "server/worker/cpu/block_loops.h"
#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/scratch.h"
#include "server/worker/cpu/window.h"

namespace gpuyard::server {
namespace {

// A band of about this size stays in the first-level cache.
constexpr int64_t kBandBytes = 24 << 10;

// A task is a band of one image, for some of the channels. With a dilation of d, every d-th output
// reads only every d-th input, so each such phase is a convolution with no dilation.
class BandedConv {
 public:
  BandedConv(const ConvKernel& kernel, DepthwiseLoop loop)
      : kernel_(kernel),
        height_(kernel.window[1]),
        width_(kernel.window[2]),
        loop_(loop),
        padded_columns_((DivideUp(width_.output, width_.dilation) + kMostSpareOutputs - 1) *
                            width_.stride +
                        width_.taps),
        // Neighbouring bands copy some of the same lines, so a band has several times that many.
        lines_(DivideUp(height_.output, height_.dilation), 1,
               std::max(kBandBytes / (4 * kBandChannels * padded_columns_) / height_.stride,
                        2 * height_.taps / height_.stride + 1)),
        // The last channels go with those before them, which they may overlap.
        channels_(kernel.in_channels / kBandChannels, 1, kernel.in_channels) {
    const int64_t threads = omp_get_max_threads();
    while (Count() % threads != 0 && Count() < 8 * threads && channels_.parts < channels_.units) {
      ++channels_.parts;
    }
  }

  int64_t ScratchBytes() const {
    return 4 * kBandChannels * (Taps() + PaddedLines(lines_.Longest()) * padded_columns_);
  }

  absl::Status operator()(const Launch& launch) const {
    const int64_t work =
        lines_.Longest() * width_.output * channels_.Longest() * kBandChannels * Taps();
    const int64_t grain = std::max<int64_t>(kThreadBytes / 2 / work, 1);
    return ParallelTry(Count(), grain, [&](int64_t begin, int64_t end) -> absl::Status {
      ASSIGN_OR_RETURN(std::byte* const scratch, ThreadScratch(ScratchBytes()));
      for (int64_t task = begin; task < end; ++task) {
        const int64_t band = task / channels_.parts;
        const IndexRange slabs = channels_[task % channels_.parts];
        const int64_t last =
            slabs.end == channels_.length ? kernel_.in_channels : slabs.end * kBandChannels;
        for (int64_t next = slabs.begin * kBandChannels; next < last; next += kBandChannels) {
          RunBand(launch, band / lines_.parts, lines_[band % lines_.parts],
                  std::min(next, last - kBandChannels), reinterpret_cast<float*>(scratch));
        }
      }
      return absl::OkStatus();
    });
  }

 private:
  int64_t Count() const { return kernel_.batch * lines_.parts * channels_.parts; }
  int64_t Taps() const { return height_.taps * width_.taps; }
  int64_t PaddedLines(int64_t lines) const { return (lines - 1) * height_.stride + height_.taps; }

  // `lines` are counted within a phase.
  void RunBand(const Launch& launch, int64_t image, IndexRange lines, int64_t channel,
               float* scratch) const {
    const int64_t channels = kernel_.in_channels;
    const auto at = [](std::byte* tensor, int64_t i) {
      return reinterpret_cast<float*>(tensor) + i;
    };
    float* const padded = scratch + Taps() * kBandChannels;
    Blocks().floats.transpose(at(launch.inputs[1], channel * Taps()), Taps(), kBandChannels, Taps(),
                              scratch, kBandChannels);
    DepthwiseBand band{.padded = padded,
                       .padded_columns = padded_columns_,
                       .weights = scratch,
                       .line_taps = height_.taps,
                       .line_stride = height_.stride,
                       .y_step = width_.dilation * channels,
                       .y_line_step = height_.dilation * width_.output * channels,
                       .bias = kernel_.has_bias ? at(launch.inputs[2], channel) : nullptr,
                       .relu = kernel_.epilogue.relu};
    const float* const x =
        at(launch.inputs[0], image * height_.input * width_.input * channels + channel);
    for (int64_t phase = 0; phase < height_.dilation; ++phase) {
      const int64_t top = phase + lines.begin * height_.dilation;
      if (top >= height_.output) break;
      band.lines = std::min(lines.size(), DivideUp(height_.output - top, height_.dilation));
      for (int64_t left = 0; left < std::min(width_.dilation, width_.output); ++left) {
        band.columns = DivideUp(width_.output - left, width_.dilation);
        const int64_t first =
            ((image * height_.output + top) * width_.output + left) * channels + channel;
        band.y = at(launch.output, first);
        if (kernel_.epilogue.has_residual) band.residual = at(launch.inputs.back(), first);
        Pad(x, top * height_.stride - height_.pad_begin, left * width_.stride - width_.pad_begin,
            PaddedLines(band.lines), padded);
        loop_(band);
      }
    }
  }

  void Pad(const float* x, int64_t top, int64_t left, int64_t lines, float* to) const {
    const int64_t channels = kernel_.in_channels;
    const IndexRange within = IndicesWithin(left, width_.dilation, padded_columns_, width_.input);
    const IndexRange filled = IndicesWithin(top, height_.dilation, lines, height_.input);
    // The padding of one line runs on into that of the next.
    int64_t cleared = 0;
    const auto clear_to = [&](int64_t end) {
      std::fill(to + cleared * kBandChannels, to + end * kBandChannels, 0.0F);
    };
    for (int64_t i = filled.begin; i < filled.end && within.size() > 0; ++i) {
      clear_to(i * padded_columns_ + within.begin);
      cleared = i * padded_columns_ + within.end;
      const int64_t pixel =
          (top + i * height_.dilation) * width_.input + left + within.begin * width_.dilation;
      Blocks().copy_pixels(x + pixel * channels, width_.dilation * channels, within.size(),
                           to + (i * padded_columns_ + within.begin) * kBandChannels);
    }
    clear_to(lines * padded_columns_);
  }

  ConvKernel kernel_;
  WindowAxis height_;
  WindowAxis width_;
  DepthwiseLoop loop_;
  int64_t padded_columns_;
  Cuts lines_;
  Cuts channels_;  // In whole slabs of kBandChannels.
};

}  // namespace

CompiledKernel CompileDepthwise(const ConvKernel& kernel) {
  constexpr int64_t kFewestColumns = 4;
  const auto& [depth, height, width] = kernel.window;
  const auto has_phases = [](const WindowAxis& axis) {
    return axis.stride == 1 || axis.dilation == 1;
  };
  const DepthwiseLoop loop = Blocks().depthwise_loop(width.taps, width.stride);
  if (kernel.dtype != DType::kFloat32 || loop == nullptr || kernel.groups != kernel.in_channels ||
      kernel.groups != kernel.out_channels || kernel.groups < kBandChannels ||
      depth != WindowAxis() || !has_phases(height) || !has_phases(width) ||
      width.output / width.dilation < kFewestColumns) {
    return nullptr;
  }
  BandedConv conv(kernel, loop);
  if (conv.ScratchBytes() > kScratchBytes) return nullptr;
  return conv;
}

}  // namespace gpuyard::server
