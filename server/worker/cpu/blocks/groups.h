// Convolutions with narrow groups, with a filter in each lane. Part of block_loops.cc.

namespace gpuyard::server::HWY_NAMESPACE {

// Works out kVectors vectors of filters, from `first`, for each of kOutputs outputs.
template <typename T, int kOutputs, int kVectors>
HWY_INLINE void GroupBlock(const WindowRun<T>& run, int64_t output, const FilterVector* first) {
  const Tag<T> tag;
  Vector<T> sums[kVectors][kOutputs];
  Unrolled<kVectors * kOutputs>([&](int i)
                                    HWY_ATTR { sums[i / kOutputs][i % kOutputs] = hn::Zero(tag); });

  const auto& [depth, height, width] = run.axes;
  const int64_t x_step = run.x_step;
  const int64_t channels = run.tap_weights / kLanesOf<T>;
  for (int64_t z = 0; z < depth.taps; ++z) {
    for (int64_t y = 0; y < height.taps; ++y) {
      int64_t x = output * x_step + z * depth.x_step + y * height.x_step;
      int64_t w = z * depth.weight_step + y * height.weight_step;
      for (int64_t t = 0; t < width.taps; ++t, x += width.x_step) {
        for (int64_t c = 0; c < channels; ++c, w += kLanesOf<T>) {
          Unrolled<kVectors>([&](int j) HWY_ATTR {
            const Vector<T> weights = hn::LoadU(tag, run.weights + first[j].weights + w);
            const T* const values = run.x + first[j].channel + x + c;
            Unrolled<kOutputs>([&](int i) HWY_ATTR {
              sums[j][i] = hn::MulAdd(hn::Set(tag, values[i * x_step]), weights, sums[j][i]);
            });
          });
        }
      }
    }
  }

  Unrolled<kVectors>([&](int j) HWY_ATTR {
    const int64_t filter = first[j].filter;
    const int64_t count = first[j].count;
    const auto load = [&](const T* from) HWY_ATTR {
      return count == kLanesOf<T> ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count);
    };
    const Vector<T> bias = run.bias == nullptr ? hn::Zero(tag) : load(run.bias + filter);
    Unrolled<kOutputs>([&](int i) HWY_ATTR {
      const int64_t at = (output + i) * run.channels + filter;
      Vector<T> sum = hn::Add(sums[j][i], bias);
      if (run.residual != nullptr) sum = hn::Add(sum, load(run.residual + at));
      if (run.relu) sum = AtLeast(sum, 0);
      // Spare lanes may spill onto later filters of the same output, which are written afterwards.
      if (filter + kLanesOf<T> <= run.channels) {
        hn::StoreU(sum, tag, run.y + at);
      } else {
        hn::StoreN(sum, tag, run.y + at, count);
      }
    });
  });
}

template <typename T, int kOutputs, int kVectors>
HWY_NOINLINE HWY_FLATTEN void GroupFilters(const WindowRun<T>& run, int64_t output) {
  const std::span<const FilterVector> vectors = run.filter_vectors;
  size_t i = 0;
  for (; i + kVectors <= vectors.size(); i += kVectors) {
    GroupBlock<T, kOutputs, kVectors>(run, output, &vectors[i]);
  }
  for (; i < vectors.size(); ++i) GroupBlock<T, kOutputs, 1>(run, output, &vectors[i]);
}

template <typename T>
void RunGroups(const WindowRun<T>& run) {
  int64_t output = 0;
  for (; output + 4 <= run.outputs; output += 4) GroupFilters<T, 4, 2>(run, output);
  for (; output < run.outputs; ++output) GroupFilters<T, 1, 4>(run, output);
}

}  // namespace gpuyard::server::HWY_NAMESPACE
