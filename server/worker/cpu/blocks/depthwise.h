// Depthwise convolutions that keep a line of weights in registers. Part of block_loops.cc.

namespace gpuyard::server::HWY_NAMESPACE {

// Neighbouring outputs of one line, for one vector of channels. Each input is loaded once.
template <int kTaps, int kStride, int kOutputs>
HWY_INLINE void SlideOutputs(const DepthwiseBand& band, int64_t line, int64_t column,
                             int64_t channel) {
  using V = Vector<float>;
  const Tag<float> tag;
  V sums[kOutputs];
  const V bias = band.bias == nullptr ? hn::Zero(tag) : hn::LoadU(tag, band.bias + channel);
  Unrolled<kOutputs>([&](int i) HWY_ATTR { sums[i] = bias; });
  const int64_t step = band.y_step;
  const int64_t first = line * band.y_line_step + column * step + channel;
  float* const y = band.y;
  if (channel == 0) {
    // For the channels that come next.
    const auto next = reinterpret_cast<uintptr_t>(y + first + kBandChannels);
    Unrolled<kOutputs>([&](int i) HWY_ATTR { PrefetchToWrite(next + i * step * sizeof(float)); });
  }
  const int64_t line_pitch = band.padded_columns * kBandChannels;
  const float* x = band.padded + line * band.line_stride * line_pitch +
                   column * kStride * kBandChannels + channel;
  const float* w = band.weights + channel;
  for (int64_t tap = 0; tap < band.line_taps; ++tap, x += line_pitch, w += kTaps * kBandChannels) {
    V weights[kTaps];
    Unrolled<kTaps>([&](int t) HWY_ATTR { weights[t] = hn::LoadU(tag, w + t * kBandChannels); });
    Unrolled<(kOutputs - 1) * kStride + kTaps>([&](int j) HWY_ATTR {
      const V value = hn::LoadU(tag, x + j * kBandChannels);
      Unrolled<kOutputs>([&](int i) HWY_ATTR {
        const int t = j - i * kStride;
        if (t >= 0 && t < kTaps) sums[i] = hn::MulAdd(value, weights[t], sums[i]);
      });
    });
  }
  const int64_t count = band.columns - column;
  const float* const residual = band.residual;
  const bool relu = band.relu;
  Unrolled<kOutputs>([&](int i) HWY_ATTR {
    if (i >= count) return;
    V sum = sums[i];
    if (residual != nullptr) sum = hn::Add(sum, hn::LoadU(tag, residual + first + i * step));
    hn::StoreU(relu ? AtLeast(sum, 0) : sum, tag, y + first + i * step);
  });
}

template <int kTaps, int kStride, int kOutputs>
HWY_NOINLINE HWY_FLATTEN void SlideBand(const DepthwiseBand& band) {
  for (int64_t line = 0; line < band.lines; ++line) {
    for (int64_t column = 0; column < band.columns; column += kOutputs) {
      for (int64_t channel = 0; channel < kBandChannels; channel += kLanesOf<float>) {
        SlideOutputs<kTaps, kStride, kOutputs>(band, line, column, channel);
      }
    }
  }
}

// Seven outputs at a time waste less of some widths than eight do.
template <int kTaps, int kStride>
void SlideAnyBand(const DepthwiseBand& band) {
  (band.columns + 6) / 7 <= (band.columns + 7) / 8 ? SlideBand<kTaps, kStride, 7>(band)
                                                   : SlideBand<kTaps, kStride, 8>(band);
}

inline DepthwiseLoop DepthwiseLoopFor(int64_t taps, int64_t stride) {
  if (stride > 2) return nullptr;
  if (taps == 3) return stride == 1 ? SlideAnyBand<3, 1> : SlideAnyBand<3, 2>;
  if (taps == 5) return stride == 1 ? SlideAnyBand<5, 1> : SlideAnyBand<5, 2>;
  if (taps == 7) return stride == 1 ? SlideAnyBand<7, 1> : SlideAnyBand<7, 2>;
  return nullptr;
}

inline void CopyPixels(const float* from, int64_t step, int64_t count, float* to) {
  const Tag<float> tag;
  for (int64_t i = 0; i < count; ++i, from += step, to += kBandChannels) {
    __builtin_prefetch(from + kBandChannels, 0, 2);  // The channels that come next.
    Unrolled<kBandChannels / kLanesOf<float>>([&](int j) HWY_ATTR {
      hn::StoreU(hn::LoadU(tag, from + j * kLanesOf<float>), tag, to + j * kLanesOf<float>);
    });
  }
}

}  // namespace gpuyard::server::HWY_NAMESPACE
