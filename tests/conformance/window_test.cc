// ConvKernel and PoolKernel.

#include <cmath>

#include "tests/conformance/fixture.h"

namespace gpuyard::server {
namespace {

// Works out each axis's output, rounding up if the last window may overhang.
Window WindowOf(const std::vector<WindowAxis>& axes, bool overhang = false) {
  Window window;
  std::ranges::copy(axes, window.end() - std::ssize(axes));
  for (WindowAxis& axis : window) {
    const int64_t room =
        axis.input + axis.pad_begin + axis.pad_end - (axis.taps - 1) * axis.dilation - 1;
    axis.output = (room + (overhang ? axis.stride - 1 : 0)) / axis.stride + 1;
  }
  return window;
}

int64_t Volume(const Window& window, int64_t WindowAxis::* size) {
  return window[0].*size * window[1].*size * window[2].*size;
}

struct Tap {
  bool inside = true;
  bool inside_padding = true;
  int64_t row_major = 0;
  int64_t column_major = 0;
};

// Both indices are row-major.
Tap TapOf(const Window& window, int64_t output, int64_t tap) {
  Tap result;
  int64_t stride = 1;
  for (int i = 2; i >= 0; --i) {
    const WindowAxis& axis = window[i];
    const int64_t x =
        output % axis.output * axis.stride + tap % axis.taps * axis.dilation - axis.pad_begin;
    result.inside &= x >= 0 && x < axis.input;
    result.inside_padding &= x < axis.input + axis.pad_end;
    result.row_major += x * stride;
    result.column_major = result.column_major * axis.input + x;
    stride *= axis.input;
    output /= axis.output;
    tap /= axis.taps;
  }
  return result;
}

// Turns values[count, rows, columns] into [count, columns, rows].
Numbers Transposed(const Numbers& values, int64_t rows, int64_t columns) {
  Numbers result(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t within = i % (rows * columns);
    result[i - within + within % columns * rows + within / columns] = values[i];
  }
  return result;
}

// Without the epilogue.
Numbers Convolve(const ConvKernel& kernel, const std::vector<Array>& inputs) {
  const Numbers x = inputs[0].Values();
  const Numbers w = inputs[1].Values();
  const int64_t plane = Volume(kernel.window, &WindowAxis::input);
  const int64_t outputs = Volume(kernel.window, &WindowAxis::output);
  const int64_t taps = Volume(kernel.window, &WindowAxis::taps);
  const int64_t channels = kernel.in_channels / kernel.groups;
  Numbers y(kernel.batch * outputs * kernel.out_channels);
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    const int64_t filter = i % kernel.out_channels;
    const int64_t pixel = i / kernel.out_channels;
    const int64_t first = pixel / outputs * plane * kernel.in_channels +
                          filter / (kernel.out_channels / kernel.groups) * channels;
    y[i] = kernel.has_bias ? inputs[2][filter] : 0;
    for (int64_t t = 0; t < taps; ++t) {
      const Tap tap = TapOf(kernel.window, pixel % outputs, t);
      for (int64_t c = 0; c < channels && tap.inside; ++c) {
        y[i] += x[first + tap.row_major * kernel.in_channels + c] *
                w[(filter * taps + t) * channels + c];
      }
    }
  }
  return y;
}

struct Convolution {
  explicit Convolution(const ConvKernel& kernel, bool with_nan = false) {
    const DType dtype = kernel.dtype;
    const int64_t plane = Volume(kernel.window, &WindowAxis::input);
    const int64_t taps = Volume(kernel.window, &WindowAxis::taps);
    const int64_t channels = kernel.in_channels / kernel.groups;
    Numbers x = RandomArray(dtype, kernel.batch * kernel.in_channels * plane, 1).Values();
    if (with_nan) x.front() = NAN;
    inputs = {{dtype, x}, RandomArray(dtype, kernel.out_channels * taps * channels, 2)};
    if (kernel.has_bias) inputs.push_back(RandomArray(dtype, kernel.out_channels, 3));
    expected = Convolve(kernel, inputs);
    tolerance = {1, 8 * (taps * channels + 1) * Epsilon(IsHalf(dtype) ? DType::kFloat32 : dtype)};
    if (kernel.epilogue.has_residual) {
      const Array& residual = inputs.emplace_back(RandomArray(dtype, std::ssize(expected), 4));
      // The sum may have been rounded before a residual of up to 2 cancels most of it.
      tolerance = {2, tolerance.absolute + 2 * Epsilon(dtype)};
      for (int64_t i = 0; i < residual.size(); ++i) expected[i] += residual[i];
    }
    for (Number& value : expected) {
      if (kernel.epilogue.relu && value < 0) value = 0;
    }
  }

  std::vector<Array> inputs;
  Numbers expected;
  Tolerance tolerance;
};

TEST_P(Conformance, Convolutions) {
  // An axis is {input, 0, taps, stride, dilation, pad_begin, pad_end}.
  std::vector<ConvKernel> cases = {
      {{}, 1, 1, 1, 1, WindowOf({{1}})},
      {{}, 2, 3, 4, 1, WindowOf({{20, 0, 3, 2, 2, 3, 0}}), true},
      {{}, 2, 3, 17, 1, WindowOf({{9, 0, 3, 1, 1, 1, 1}, {11, 0, 3, 1, 1, 1, 1}})},
      {{}, 1, 18, 20, 1, WindowOf({{7, 0, 2, 2, 1, 0, 1}, {8, 0, 3, 1, 2, 2, 1}}), true},
      {{}, 3, 6, 4, 2, WindowOf({{6, 0, 3, 1, 1, 0, 2}, {7, 0, 2, 3}}), true},
      {{}, 2, 5, 5, 5, WindowOf({{8, 0, 3, 1, 1, 1, 1}, {8, 0, 3, 2, 1, 1, 1}}), true},
      {{}, 1, 3, 6, 3, WindowOf({{5, 0, 2}, {6, 0, 2}})},
      {{}, 2, 16, 8, 1, WindowOf({{5}, {6}}), true},
      {{}, 1, 4, 3, 1, WindowOf({{5, 0, 1, 2}, {6, 0, 1, 2}})},
      {{}, 1, 2, 3, 1, WindowOf({{3, 0, 2, 1, 1, 4, 3}, {2, 0, 1, 1, 1, 2, 2}}), true},
      {{}, 1, 2, 2, 1, WindowOf({{70, 0, 2}, {61, 0, 2}}), true},
      {{}, 1, 2, 3, 1, WindowOf({{4102, 0, 4100}}), true},
      {{}, 2, 4, 6, 2, WindowOf({{4, 0, 2, 1, 2, 1, 0}, {5, 0, 3, 2, 1, 1, 1}, {6, 0, 2}}), true},
      {{}, 1, 3, 16, 1, WindowOf({{15, 0, 7, 2, 1, 3, 3}, {18, 0, 7, 2, 1, 3, 2}}), true},
      {{}, 2, 3, 8, 1, WindowOf({{8, 0, 4, 4}, {12, 0, 4, 4}}), true},
      {{}, 2, 32, 16, 2, WindowOf({{6, 0, 3, 1, 1, 1, 1}, {5, 0, 3, 1, 1, 1, 1}})},
      {{}, 1, 20, 20, 5, WindowOf({{4, 0, 3, 1, 1, 1, 1}, {13, 0, 3, 1, 1, 1, 1}}), true},
      {{}, 1, 9, 33, 3, WindowOf({{21, 0, 3, 2, 2, 1, 3}}), true},
      {{}, 2, 100, 40, 2, WindowOf({{4, 0, 3, 1, 1, 1, 1}, {5, 0, 3, 1, 1, 1, 1}}), true},
      {{}, 1, 6, 36, 2, WindowOf({{3}, {5}}), true},
      {{}, 2, 5, 19, 1, WindowOf({{70, 0, 4, 2, 1, 1, 2}}), true},
      {{}, 2, 40, 40, 40, WindowOf({{7, 0, 5, 1, 1, 2, 2}, {13, 0, 5, 1, 1, 2, 2}}), true},
      {{}, 1, 19, 19, 19, WindowOf({{9, 0, 3, 2, 1, 0, 1}, {22, 0, 3, 2, 2, 1, 4}})},
      {{}, 2, 8, 24, 8, WindowOf({{17, 0, 4, 1, 1, 3, 0}}), true},
      {{}, 1, 16, 16, 16, WindowOf({{3, 0, 2}, {4, 0, 3, 1, 1, 1, 1}, {5, 0, 2, 1, 1, 3, 3}})},
      {{}, 2, 8, 16, 1, WindowOf({{3, 0, 2}, {4, 0, 3, 1, 1, 1, 1}, {5, 0, 2, 2}}), true}};
  for (const DType dtype : kFloats) {
    for (size_t i = 0; i < cases.size(); ++i) {
      ConvKernel& kernel = cases[i];
      kernel.dtype = dtype;
      kernel.channels_last = true;
      const auto [inputs, expected, tolerance] = Convolution(kernel);
      EXPECT_TRUE(Matches(Run(kernel, inputs, dtype, std::ssize(expected)), expected, tolerance))
          << "case " << i;
    }
  }
}

TEST_P(Conformance, ConvolutionsWithEpilogues) {
  const Window padded = WindowOf({{6, 0, 3, 1, 1, 1, 1}, {9, 0, 3, 1, 1, 1, 1}});
  std::vector<ConvKernel> cases = {
      {{}, 2, 16, 24, 1, padded, true},
      {{}, 1, 3, 7, 1, padded},
      {{}, 2, 16, 8, 1, WindowOf({{5}, {6}}), true},
      {{}, 2, 16, 16, 16, padded, true},
      {{}, 1, 5, 10, 5, padded},
      {{}, 2, 6, 4, 2, padded, true},
      {{}, 1, 100, 36, 2, padded, true},
      {{}, 1, 160, 8, 1, WindowOf({{4, 0, 3, 1, 3, 3, 3}, {7, 0, 3, 1, 9, 9, 9}}), true}};
  const std::array<Epilogue, 3> epilogues = {{{true, true}, {false, true}, {true, false}}};
  for (size_t d = 0; d < kFloats.size(); ++d) {
    for (size_t e = 0; e < epilogues.size(); ++e) {
      if (GeneratesCode() && e != (d + 1) % 3) continue;
      for (size_t i = 0; i < cases.size(); ++i) {
        ConvKernel& kernel = cases[i];
        kernel.dtype = kFloats[d];
        kernel.channels_last = true;
        kernel.epilogue = epilogues[e];
        const auto [inputs, expected, tolerance] = Convolution(kernel, /*with_nan=*/true);
        EXPECT_TRUE(
            Matches(Run(kernel, inputs, kernel.dtype, std::ssize(expected)), expected, tolerance))
            << "case " << i << ", epilogue " << e;
      }
    }
  }
  for (size_t i = 0; i < cases.size(); ++i) {
    ConvKernel& kernel = cases[i];
    kernel.dtype = DType::kFloat32;
    kernel.allow_tf32 = true;
    kernel.epilogue = epilogues[i % epilogues.size()];
    const auto [inputs, expected, strict] = Convolution(kernel, /*with_nan=*/true);
    // TF32 rounds the operands as float16 would, and those errors mostly cancel.
    const Number error = 4 * std::sqrt(9 * kernel.in_channels) * Epsilon(DType::kFloat16);
    EXPECT_TRUE(Matches(Run(kernel, inputs, kernel.dtype, std::ssize(expected)), expected,
                        {strict.ulps, error}))
        << "case " << i << " in TF32";
  }
}

TEST_P(Conformance, DepthwiseConvolutionsOfEveryUsualWindow) {
  std::vector<Window> windows = {WindowOf({{9, 0, 3, 1, 2, 2, 2}, {17, 0, 5, 1, 2, 4, 3}}),
                                 WindowOf({{2, 0, 2, 1, 3, 3, 1}, {13, 0, 3, 1, 3, 3, 3}}),
                                 WindowOf({{40, 0, 3, 3, 1, 5, 0}, {90, 0, 3, 1, 1, 4, 4}}),
                                 WindowOf({{30, 0, 7, 1, 1, 6, 0}})};
  for (const int64_t taps : {3, 5, 7}) {
    for (const int64_t stride : {1, 2}) {
      for (const int64_t outputs : {7, 16}) {
        const WindowAxis width{outputs * stride, 0, taps, stride, 1, taps / 2, taps / 2};
        windows.push_back(WindowOf({{5, 0, taps, stride, 1, taps / 2, taps / 2}, width}));
      }
    }
  }
  for (size_t i = 0; i < windows.size(); i += GeneratesCode() ? 5 : 1) {
    const int64_t channels = i % 3 == 0 ? 16 : 53;
    const ConvKernel kernel{DType::kFloat32,
                            1 + static_cast<int64_t>(i % 2),
                            channels,
                            channels,
                            channels,
                            windows[i],
                            i % 4 != 1,
                            false,
                            true,
                            {i % 2 == 0, i % 5 < 2}};
    const auto [inputs, expected, tolerance] = Convolution(kernel, /*with_nan=*/true);
    EXPECT_TRUE(
        Matches(Run(kernel, inputs, kernel.dtype, std::ssize(expected)), expected, tolerance))
        << "case " << i;
  }
}

// Only CPUs are given packed weights.
TEST_P(Conformance, ConvolutionsWithPackedFilters) {
  const auto padded = [](int64_t height, int64_t width) {
    return WindowOf({{height, 0, 3, 1, 1, 1, 1}, {width, 0, 3, 1, 1, 1, 1}});
  };
  // The first five suit Winograd's method.
  std::vector<ConvKernel> cases = {
      {{}, 1, 32, 32, 1, padded(8, 8), true},
      {{}, 2, 27, 41, 1, padded(7, 9)},
      {{}, 1, 150, 80, 1, WindowOf({{9, 0, 3}, {8, 0, 3, 1, 1, 3, 0}}), true},
      {{}, 3, 24, 24, 1, padded(15, 13), true},
      {{}, 1, 260, 50, 1, padded(7, 8)},
      {{}, 1, 3, 16, 1, WindowOf({{9, 0, 7, 2, 1, 3, 3}, {70, 0, 7, 2, 1, 3, 2}}), true},
      {{}, 2, 5, 19, 1, WindowOf({{70, 0, 4, 2, 2, 1, 2}}), true},
      {{}, 2, 1100, 70, 1, WindowOf({{3}, {5}}), true},
      {{}, 1, 400, 16, 1, WindowOf({{4, 0, 3, 1, 3, 3, 3}, {7, 0, 3, 1, 9, 9, 9}}), true},
      {{}, 2, 8, 17, 1, WindowOf({{3, 0, 2}, {4, 0, 3, 1, 1, 1, 1}, {40, 0, 2, 2}}), true}};
  for (size_t i = 0; !GeneratesCode() && i < 2 * cases.size(); ++i) {
    ConvKernel kernel = cases[i / 2];
    kernel.dtype = DType::kFloat32;
    kernel.channels_last = kernel.packed = true;
    kernel.epilogue = {i % 3 == 0, i % 4 < 2};
    Convolution convolution(kernel);
    std::vector<Array>& inputs = convolution.inputs;
    if (i % 2 == 1) {
      Numbers x = inputs[0].Values();
      x[x.size() / 2] = INFINITY;
      inputs[0] = {kernel.dtype, x};
      kernel.epilogue = {};
      inputs.resize(kernel.has_bias ? 3 : 2, inputs[0]);
      convolution.expected = Convolve(kernel, inputs);
    }
    const int64_t terms = inputs[1].size() / kernel.out_channels;
    Numbers filters = inputs[1].Values();
    filters.resize(RoundUp(kernel.out_channels, kPackedColumns) * terms, NAN);
    inputs[1] = {kernel.dtype, Transposed(filters, kPackedColumns, terms)};
    const Numbers& expected = convolution.expected;
    EXPECT_TRUE(Matches(Run(kernel, inputs, kernel.dtype, std::ssize(expected)), expected,
                        convolution.tolerance))
        << "case " << i;
  }
}

Number PoolOne(const PoolKernel& kernel, const Numbers& x, int64_t index) {
  const int64_t outputs = Volume(kernel.window, &WindowAxis::output);
  const int64_t first = index / outputs * Volume(kernel.window, &WindowAxis::input);
  Number best = IsFloating(kernel.dtype) ? -INFINITY : kernel.dtype == DType::kInt8 ? -128 : 0;
  int64_t best_position = -1;
  Number sum = 0;
  int64_t count = 0;
  for (int64_t t = 0; t < Volume(kernel.window, &WindowAxis::taps); ++t) {
    const Tap tap = TapOf(kernel.window, index % outputs, t);
    count += kernel.op == PoolKernel::Op::kAverage ? tap.inside : tap.inside_padding;
    if (!tap.inside) continue;
    const Number value = x[first + tap.row_major];
    sum += value;
    if (best_position < 0 || value > best || (std::isnan(value) && !std::isnan(best))) {
      best = value;
      best_position = first + (kernel.column_major ? tap.column_major : tap.row_major);
    }
  }
  if (kernel.op == PoolKernel::Op::kMax) return best;
  return kernel.op == PoolKernel::Op::kMaxIndex ? best_position : sum / count;
}

TEST_P(Conformance, Pools) {
  using enum PoolKernel::Op;
  const std::vector<Window> windows = {
      WindowOf({{1}}),
      WindowOf({{33, 0, 3, 2, 1, 1, 0}}),
      WindowOf({{8, 0, 2, 2}, {70, 0, 2, 2}}),
      WindowOf({{9, 0, 3, 1, 1, 1, 1}, {41, 0, 3, 1, 1, 1, 1}}),
      WindowOf({{8, 0, 3, 2, 1, 1, 1}, {9, 0, 2, 3, 2, 0, 1}}, /*overhang=*/true),
      WindowOf({{3, 0, 2, 1, 1, 3, 2}, {2, 0, 2, 1, 4, 2, 2}}),
      WindowOf({{7, 0, 7}, {6, 0, 6}}),
      WindowOf({{4, 0, 2, 1, 2, 1, 0}, {5, 0, 3, 2, 1, 1, 1}, {6, 0, 2, 3}}, /*overhang=*/true)};
  const std::vector<PoolKernel> kernels = {
      {kMax, DType::kFloat32},
      {kMax, DType::kFloat64},
      {kMax, DType::kBFloat16},
      {kMax, DType::kInt8},
      {kMax, DType::kUInt8},
      {kMaxIndex, DType::kFloat32},
      {kMaxIndex, DType::kUInt8},
      {.op = kMaxIndex, .dtype = DType::kFloat16, .column_major = true},
      {kAverage, DType::kFloat32},
      {kAverage, DType::kFloat16},
      {kAverageWithPadding, DType::kFloat32},
      {kAverageWithPadding, DType::kFloat64}};
  for (PoolKernel kernel : kernels) {
    for (size_t i = 0; i < 2 * windows.size(); ++i) {
      const bool finite = i % 2 == 0 || !IsFloating(kernel.dtype);
      kernel.planes = i % 2 == 0 ? 19 : 16;
      kernel.window = windows[i / 2];
      const int64_t plane = Volume(kernel.window, &WindowAxis::input);
      // Whole numbers, so that maxima have ties and sums are exact.
      Numbers x = RandomArray(IsFloating(kernel.dtype) ? DType::kInt8 : kernel.dtype,
                              kernel.planes * plane, i, -9, 9)
                      .Values();
      if (!finite) {
        x[plane / 2] = x[plane / 3] = NAN;
        std::fill_n(&x[plane], plane / 2, -INFINITY);
      }
      Numbers expected(kernel.planes * Volume(kernel.window, &WindowAxis::output));
      for (size_t j = 0; j < expected.size(); ++j) expected[j] = PoolOne(kernel, x, j);
      const DType dtype = kernel.op == kMaxIndex ? DType::kInt64 : kernel.dtype;
      const Tolerance tolerance{.ulps = kernel.op >= kAverage ? 1.5 : 0};
      EXPECT_TRUE(Matches(Run(kernel, {{kernel.dtype, x}}, dtype, std::ssize(expected)), expected,
                          tolerance))
          << "op " << static_cast<int>(kernel.op) << ", window " << i / 2;
      if (kernel.op == kMaxIndex) continue;
      // The same planes, as the channels of one image or of two.
      PoolKernel images = kernel;
      images.planes = i % 2 + 1;
      images.channels = kernel.planes / images.planes;
      x = Transposed(x, images.channels, plane);
      expected = Transposed(expected, images.channels, Volume(kernel.window, &WindowAxis::output));
      EXPECT_TRUE(
          Matches(Run(images, {{dtype, x}}, dtype, std::ssize(expected)), expected, tolerance))
          << "op " << static_cast<int>(kernel.op) << ", window " << i / 2 << ", channels last";
    }
  }
}

}  // namespace
}  // namespace gpuyard::server
