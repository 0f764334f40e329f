// PoolKernel: vectors of channels, or oneDNN for planes where it agrees with the contract, or plain
// loops.

#include <hwy/base.h>

#include <atomic>
#include <cmath>
#include <limits>

#include "common/status_macros.h"
#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/onednn.h"
#include "server/worker/cpu/scratch.h"
#include "server/worker/cpu/vector_math.h"
#include "server/worker/cpu/window_runs.h"

namespace gpuyard::server {
namespace {

using PoolOp = PoolKernel::Op;

using Taps = std::array<AxisTaps, 3>;

// Calls visit(position in the plane) for each tap inside the input, in row-major order.
template <typename Visit>
inline void ForEachTap(const Window& window, const Taps& taps, const Visit& visit) {
  for (int64_t z = taps[0].begin; z < taps[0].end; z += window[0].dilation) {
    for (int64_t y = taps[1].begin; y < taps[1].end; y += window[1].dilation) {
      const int64_t row = (z * window[1].input + y) * window[2].input;
      for (int64_t x = taps[2].begin; x < taps[2].end; x += window[2].dilation) visit(row + x);
    }
  }
}

// What a dtype's elements are compared as.
template <typename T>
using Compared = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

// Each of these works out one output, from the plane and channel that start at x[first].

template <typename T>
T WindowMax(const PoolKernel& kernel, const T* x, int64_t first, const Taps& taps) {
  using Limits = std::numeric_limits<Compared<T>>;
  Compared<T> best = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  bool has_nan = false;
  ForEachTap(kernel.window, taps, [&](int64_t at) {
    const auto value = hwy::ConvertScalarTo<Compared<T>>(x[first + at * kernel.channels]);
    best = std::max(best, value);
    has_nan |= std::isnan(value);
  });
  return hwy::ConvertScalarTo<T>(has_nan ? Limits::quiet_NaN() : best);
}

template <typename T>
int64_t WindowMaxIndex(const PoolKernel& kernel, const T* x, int64_t first, const Taps& taps) {
  double best = 0;
  int64_t found = -1;
  ForEachTap(kernel.window, taps, [&](int64_t at) {
    const auto value = hwy::ConvertScalarTo<double>(x[first + at]);
    if (found >= 0 && (value <= best || std::isnan(best))) return;
    best = value;
    found = at;
  });
  if (found < 0) return -1;
  if (!kernel.column_major) return first + found;
  const auto& [depth, height, width] = kernel.window;
  const int64_t row = found / width.input;
  return first + (found % width.input * height.input + row % height.input) * depth.input +
         row / height.input;
}

template <typename T>
T WindowAverage(const PoolKernel& kernel, const T* x, int64_t first, const Taps& taps) {
  double sum = 0;
  ForEachTap(kernel.window, taps, [&](int64_t at) {
    sum += hwy::ConvertScalarTo<double>(x[first + at * kernel.channels]);
  });
  const auto count = kernel.op == PoolOp::kAverage ? &AxisTaps::inside : &AxisTaps::padded;
  return hwy::ConvertScalarTo<T>(static_cast<Compared<T>>(
      sum / static_cast<double>(taps[0].*count * taps[1].*count * taps[2].*count)));
}

// Writes all the channels of the outputs [begin, end).
using PoolLoop = void (*)(const PoolKernel&, const Launch&, int64_t begin, int64_t end);

template <typename T, auto kPoolOne>
void PoolOutputs(const PoolKernel& kernel, const Launch& launch, int64_t begin, int64_t end) {
  const auto& [depth, height, width] = kernel.window;
  const T* x = reinterpret_cast<const T*>(launch.inputs[0]);
  for (int64_t row = begin / width.output; begin < end; ++row) {
    const int64_t first =
        row / (depth.output * height.output) * Volume(kernel.window, &WindowAxis::input);
    Taps taps = {
        {{depth, row / height.output % depth.output}, {height, row % height.output}, {width, 0}}};
    for (const int64_t row_end = std::min(end, (row + 1) * width.output); begin < row_end;
         ++begin) {
      taps[2] = {width, begin - row * width.output};
      for (int64_t channel = 0; channel < kernel.channels; ++channel) {
        auto result = kPoolOne(kernel, x, first * kernel.channels + channel, taps);
        reinterpret_cast<decltype(result)*>(launch.output)[begin * kernel.channels + channel] =
            result;
      }
    }
  }
}

template <typename T>
PoolLoop PoolLoopFor(PoolOp op) {
  if (op == PoolOp::kMax) return PoolOutputs<T, WindowMax<T>>;
  if constexpr (std::is_floating_point_v<Compared<T>>) {
    if (op != PoolOp::kMaxIndex) return PoolOutputs<T, WindowAverage<T>>;
  }
  return PoolOutputs<T, WindowMaxIndex<T>>;
}

CompiledKernel PlainPool(const PoolKernel& kernel) {
  const PoolLoop loop = kernel.dtype == DType::kFloat32    ? PoolLoopFor<float>(kernel.op)
                        : kernel.dtype == DType::kFloat64  ? PoolLoopFor<double>(kernel.op)
                        : kernel.dtype == DType::kFloat16  ? PoolLoopFor<hwy::float16_t>(kernel.op)
                        : kernel.dtype == DType::kBFloat16 ? PoolLoopFor<hwy::bfloat16_t>(kernel.op)
                        : kernel.dtype == DType::kInt8     ? PoolLoopFor<int8_t>(kernel.op)
                                                           : PoolLoopFor<uint8_t>(kernel.op);
  return [kernel, loop](const Launch& launch) {
    const int64_t outputs = kernel.planes * Volume(kernel.window, &WindowAxis::output);
    const int64_t grain =
        DivideUp(kThreadBytes / 16, kernel.channels * Volume(kernel.window, &WindowAxis::taps));
    ParallelFor(outputs, grain,
                [&](int64_t begin, int64_t end) { loop(kernel, launch, begin, end); });
    return absl::OkStatus();
  };
}

// A longer sum in float32 would lose too much.
constexpr int64_t kMostTaps = 1 << 10;

template <typename T>
CompiledKernel PoolOfChannels(const PoolKernel& kernel) {
  return [kernel](const Launch& launch) {
    const WindowRun<T> whole{.channels = kernel.channels,
                             .x = reinterpret_cast<const T*>(launch.inputs[0]),
                             .y = reinterpret_cast<T*>(launch.output)};
    const BlockLoops<T>& loops = BlocksOf<T>();
    ForEachWindowRun(kernel.window, kernel.planes, kernel.channels, whole,
                     kernel.op == PoolOp::kMax ? loops.window_max : loops.window_average,
                     kernel.op == PoolOp::kAverage ? &AxisTaps::inside : &AxisTaps::padded);
    return absl::OkStatus();
  };
}

bool SuitsOneDnn(const PoolKernel& kernel) {
  // It copies planes into a layout with one in each lane of a vector, and sums windows in float32.
  constexpr int64_t kFewestPlanes = 8;
  constexpr int64_t kLargestPlane = 1 << 18;
  if (kernel.dtype != DType::kFloat32 || kernel.channels > 1 || kernel.op == PoolOp::kMaxIndex ||
      kernel.planes < kFewestPlanes || Volume(kernel.window, &WindowAxis::input) > kLargestPlane ||
      Volume(kernel.window, &WindowAxis::taps) > kMostTaps) {
    return false;
  }
  return std::ranges::all_of(kernel.window, [&](const WindowAxis& axis) {
    const AxisTaps last(axis, axis.output - 1);
    return axis.dilation == 1 && AxisTaps(axis, 0).inside > 0 && last.inside > 0 &&
           (kernel.op != PoolOp::kAverageWithPadding || last.padded == axis.taps);
  });
}

// oneDNN's maximum loses both NaN and -infinity.
bool AllAboveMinusInfinity(const std::byte* floats, int64_t count) {
  std::atomic<bool> above = true;
  ParallelFor(count, kThreadBytes / 4, [&](int64_t begin, int64_t end) {
    double least = 0;
    Loops()[DType::kFloat32].fold[Reduction::Op::kMin](floats + 4 * begin, 1, end - begin, 1,
                                                       reinterpret_cast<std::byte*>(&least));
    if (!std::isfinite(least)) above = false;
  });
  return above;
}

// Nothing, for a pool that oneDNN refuses or would be slow at.
CompiledKernel OneDnnPool(const PoolKernel& kernel) try {
  const WindowLists window(kernel.window);
  const auto x = DenseFloats(Joined({1, kernel.planes}, window.input));
  const auto y = DenseFloats(Joined({1, kernel.planes}, window.output));
  const auto algorithm = kernel.op == PoolOp::kMax ? dnnl::algorithm::pooling_max
                         : kernel.op == PoolOp::kAverage
                             ? dnnl::algorithm::pooling_avg_exclude_padding
                             : dnnl::algorithm::pooling_avg_include_padding;
  const dnnl::pooling_forward::primitive_desc description(
      OneDnnEngine(), dnnl::prop_kind::forward_inference, algorithm, x, y, window.strides,
      window.taps, window.gaps, window.pads_begin, window.pads_end, StrictAttributes());
  if (!IsOptimised(description)) return nullptr;
  const OneDnnCall pool(dnnl::pooling_forward(description), {{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, y}});
  return [kernel, pool, plain = PlainPool(kernel)](const Launch& launch) {
    const int64_t count = kernel.planes * Volume(kernel.window, &WindowAxis::input);
    if (kernel.op == PoolOp::kMax && !AllAboveMinusInfinity(launch.inputs[0], count))
      return plain(launch);
    return pool({launch.inputs[0], launch.output});
  };
} catch (const dnnl::error&) {
  return nullptr;
}

// Works in float32, on a few planes at a time.
CompiledKernel HalfPool(const PoolKernel& kernel) {
  const int64_t inputs = kernel.channels * Volume(kernel.window, &WindowAxis::input);
  const int64_t outputs = kernel.channels * Volume(kernel.window, &WindowAxis::output);
  PoolKernel chunk = kernel;
  chunk.dtype = DType::kFloat32;
  chunk.planes = ItemsPerChunk(kernel.planes, 4 * (inputs + outputs));
  const int64_t x_bytes = RoundUp(4 * chunk.planes * inputs, kBufferAlignment);
  const int64_t bytes = x_bytes + 4 * chunk.planes * outputs;
  if (bytes > kMostCopyScratchBytes) return PlainPool(kernel);
  return [=, pool = CompileForCpu(chunk)](const Launch& launch) -> absl::Status {
    ASSIGN_OR_RETURN(const Scratch scratch, AllocateScratch(bytes));
    std::byte* const x = scratch.get();
    for (int64_t plane = 0; plane < kernel.planes; plane += chunk.planes) {
      WidenHalves(kernel.dtype, launch.inputs[0] + 2 * plane * inputs, reinterpret_cast<float*>(x),
                  chunk.planes * inputs);
      RETURN_IF_ERROR(pool({.inputs = {&x, 1}, .output = x + x_bytes}));
      NarrowToHalves(kernel.dtype, reinterpret_cast<float*>(x + x_bytes),
                     launch.output + 2 * plane * outputs, chunk.planes * outputs);
    }
    return absl::OkStatus();
  };
}

}  // namespace

CompiledKernel CompileForCpu(const PoolKernel& kernel) {
  if (IsHalf(kernel.dtype) && kernel.op != PoolOp::kMaxIndex) return HalfPool(kernel);
  if (kernel.channels > 1) {
    if (kernel.dtype == DType::kFloat64) return PoolOfChannels<double>(kernel);
    if (kernel.dtype == DType::kFloat32 &&
        (kernel.op == PoolOp::kMax || Volume(kernel.window, &WindowAxis::taps) <= kMostTaps)) {
      return PoolOfChannels<float>(kernel);
    }
  }
  if (SuitsOneDnn(kernel)) {
    if (CompiledKernel vectorised = OneDnnPool(kernel)) return vectorised;
  }
  return PlainPool(kernel);
}

}  // namespace gpuyard::server
