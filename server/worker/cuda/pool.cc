#include <absl/strings/substitute.h>

#include <algorithm>

#include "common/status_macros.h"
#include "server/worker/cuda/kernels.h"
#include "server/worker/cuda/window_source.h"

namespace gpuyard::server {
namespace {

// $0 reduces the window at `position` of `in`, the input's plane, and stores the result.
constexpr std::string_view kPoolSource = R"(
KERNEL {
  const Index i = thread_index(1);
  if (i >= p.count) return;
  Index plane = i;
  const Index position = take(plane, p.output_volume);
  const T* const in = p.in + plane * p.input_volume;$0}
)";

constexpr std::string_view kMaxPoolSource = R"(
  Value best = $0;
  for_each_tap(p, position, [&](const Tap& tap) {
    const Value value = tap.inside ? widen(in[tap.offset]) : best;
    if (value > best || value != value) best = value;
  });
  p.out[i] = narrow(best);
)";

constexpr std::string_view kMaxIndexPoolSource = R"(
  Value best = 0;
  Tap chosen = {};
  for_each_tap(p, position, [&](const Tap& tap) {
    if (!tap.inside) return;
    const Value value = widen(in[tap.offset]);
    if (chosen.inside && (value <= best || best != best)) return;
    best = value;
    chosen = tap;
  });
  const Index by_columns = (chosen.x[2] * p.input[1] + chosen.x[1]) * p.input[0] + chosen.x[0];
  const long long index = plane * p.input_volume + (p.column_major ? by_columns : chosen.offset);
  p.out[i] = chosen.inside ? index : -1;
)";

constexpr std::string_view kAveragePoolSource = R"(
  Value sum = 0;
  Index taps = 0;
  for_each_tap(p, position, [&](const Tap& tap) {
    if (tap.inside) sum += widen(in[tap.offset]);
    taps += p.counts_padding ? tap.covered : tap.inside;
  });
  p.out[i] = narrow(sum / taps);
)";

}  // namespace

absl::StatusOr<CompiledKernel> CompilePool(Gpu& gpu, const PoolKernel& kernel) {
  const int64_t count = kernel.planes * Volume(kernel.window, &WindowAxis::output);
  const int64_t inputs = kernel.planes * Volume(kernel.window, &WindowAxis::input);
  SourceBuilder source = WindowSource(kernel.window, std::max(count, inputs));
  source.ElementType(kernel.dtype);
  source.LaunchParameter(kernel.op == PoolKernel::Op::kMaxIndex ? "long long*" : "T*", "out");
  source.LaunchParameter("const T*", "in");
  source.Parameter("Index", "count", count);
  std::string body;
  if (kernel.op == PoolKernel::Op::kMax) {
    body = absl::Substitute(kMaxPoolSource, LowestValue(kernel.dtype));
  } else if (kernel.op == PoolKernel::Op::kMaxIndex) {
    source.Parameter("int", "column_major", kernel.column_major ? 1 : 0);
    body = kMaxIndexPoolSource;
  } else {
    source.Parameter("int", "counts_padding", kernel.op == PoolKernel::Op::kAverage ? 0 : 1);
    body = kAveragePoolSource;
  }
  source.Append(absl::Substitute(kPoolSource, body));
  ASSIGN_OR_RETURN(LoadedKernel loaded, gpu.Load(source));
  const Grid grid{DivideUp(count, kBlockThreads)};
  return [loaded = std::move(loaded), grid](const Launch& launch) mutable {
    return loaded.Run(launch.lane, grid,
                      {AddressWord(launch.output), AddressWord(launch.inputs[0])});
  };
}

}  // namespace gpuyard::server
