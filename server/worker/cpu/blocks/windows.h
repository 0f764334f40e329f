// Depthwise convolutions and pools, with a channel in each lane. Part of block_loops.cc.

namespace gpuyard::server::HWY_NAMESPACE {

enum class WindowOp : uint8_t { kDepthwise, kMax, kAverage };

// Works out kVectors vectors of channels for each of kOutputs outputs. With kPartial there are too
// few channels to fill one.
template <typename T, WindowOp kOp, int kOutputs, int kVectors, bool kPartial = false>
HWY_INLINE void WindowBlock(const WindowRun<T>& run, int64_t output, int64_t channel) {
  constexpr int64_t kLanes = kLanesOf<T>;
  const Tag<T> tag;
  const int64_t channels = run.channels;
  const auto load = [&](const T* from) HWY_ATTR {
    return kPartial ? hn::LoadN(tag, from, channels) : hn::LoadU(tag, from);
  };
  Vector<T> totals[kOutputs][kVectors];
  const auto each = [&](const auto& body) HWY_ATTR {
    Unrolled<kVectors>([&](int j) HWY_ATTR {
      Unrolled<kOutputs>([&](int i) HWY_ATTR { body(totals[i][j], i, j * kLanes); });
    });
  };
  each([&](Vector<T>& total, int, int64_t)
           HWY_ATTR { total = kOp == WindowOp::kMax ? hn::Neg(hn::Inf(tag)) : hn::Zero(tag); });

  const auto& [depth, height, width] = run.axes;
  const int64_t x_step = run.x_step;
  for (int64_t z = 0; z < depth.taps; ++z) {
    for (int64_t y = 0; y < height.taps; ++y) {
      int64_t x = output * x_step + z * depth.x_step + y * height.x_step + channel;
      int64_t w = z * depth.weight_step + y * height.weight_step + channel;
      for (int64_t t = 0; t < width.taps; ++t, x += width.x_step, w += width.weight_step) {
        each([&](Vector<T>& total, int i, int64_t j) HWY_ATTR {
          const Vector<T> value = load(run.x + x + i * x_step + j);
          if constexpr (kOp == WindowOp::kDepthwise) {
            total = hn::MulAdd(value, load(run.weights + w + j), total);
          } else {
            total = kOp == WindowOp::kMax ? Greatest(total, value) : hn::Add(total, value);
          }
        });
      }
    }
  }

  const int64_t first = output * channels + channel;
  if constexpr (kOp == WindowOp::kDepthwise) {
    const auto add = [&](const T* from, int64_t pitch) HWY_ATTR {
      each([&](Vector<T>& total, int i, int64_t j)
               HWY_ATTR { total = hn::Add(total, load(from + i * pitch + j)); });
    };
    if (run.bias != nullptr) add(run.bias + channel, 0);
    if (run.residual != nullptr) add(run.residual + first, channels);
    if (run.relu) each([&](Vector<T>& total, int, int64_t) HWY_ATTR { total = AtLeast(total, 0); });
  }
  T* const y = run.y + first;
  each([&](Vector<T> total, int i, int64_t j) HWY_ATTR {
    if constexpr (kOp == WindowOp::kAverage) total = hn::Div(total, hn::Set(tag, run.divisor));
    if constexpr (kPartial) {
      hn::StoreN(total, tag, y + i * channels, channels);
    } else {
      hn::StoreU(total, tag, y + i * channels + j);
    }
  });
}

template <typename T, WindowOp kOp, int kOutputs, int kVectors>
HWY_NOINLINE HWY_FLATTEN void WindowChannels(const WindowRun<T>& run, int64_t output) {
  constexpr int64_t kLanes = kLanesOf<T>;
  if (run.channels < kLanes) return WindowBlock<T, kOp, kOutputs, 1, true>(run, output, 0);
  int64_t channel = 0;
  for (; channel + kVectors * kLanes <= run.channels; channel += kVectors * kLanes) {
    WindowBlock<T, kOp, kOutputs, kVectors>(run, output, channel);
  }
  // The last vector may overlap the one before it.
  for (; channel < run.channels; channel += kLanes) {
    WindowBlock<T, kOp, kOutputs, 1>(run, output, std::min(channel, run.channels - kLanes));
  }
}

template <typename T, WindowOp kOp>
void RunWindows(const WindowRun<T>& run) {
  int64_t output = 0;
  for (; output + 4 <= run.outputs; output += 4) WindowChannels<T, kOp, 4, 2>(run, output);
  for (; output < run.outputs; ++output) WindowChannels<T, kOp, 1, 8>(run, output);
}

}  // namespace gpuyard::server::HWY_NAMESPACE
