#include <absl/strings/substitute.h>

#include <algorithm>
#include <numeric>

#include "common/status_macros.h"
#include "server/worker/cuda/kernels.h"
#include "server/worker/cuda/window_source.h"

namespace gpuyard::server {
namespace {

// Each thread has a pack of channels. $0 reduces the window at `position` of `in` into `results`.
constexpr std::string_view kPoolSource = R"(
KERNEL {
  const Index i = thread_index(1);
  if (i >= p.count) return;
  Index plane = i;
  const Index pack = take(plane, p.packs);
  const Index position = take(plane, p.output_volume);
  const auto read = [&](const Tap& tap) { return p.in[(plane * p.input_volume + tap.offset) * p.packs.size + pack]; };
  Out results;$0  p.out[i] = results;
}
)";

constexpr std::string_view kMaxPoolSource = R"(
  Value best[kWidth];
  UNROLLED for (int j = 0; j < kWidth; ++j) best[j] = $0;
  for_each_tap(p, position, [&](const Tap& tap) {
    if (!tap.inside) return;
    const In values = read(tap);
    UNROLLED for (int j = 0; j < kWidth; ++j) {
      const Value value = widen(values.at[j]);
      if (value > best[j] || value != value) best[j] = value;
    }
  });
  UNROLLED for (int j = 0; j < kWidth; ++j) results.at[j] = narrow(best[j]);
)";

constexpr std::string_view kMaxIndexPoolSource = R"(
  Value best = 0;
  Tap chosen = {};
  for_each_tap(p, position, [&](const Tap& tap) {
    if (!tap.inside) return;
    const Value value = widen(read(tap).at[0]);
    if (chosen.inside && (value <= best || best != best)) return;
    best = value;
    chosen = tap;
  });
  const Index by_columns = (chosen.x[2] * p.input[1] + chosen.x[1]) * p.input[0] + chosen.x[0];
  const long long index = plane * p.input_volume + (p.column_major ? by_columns : chosen.offset);
  results = chosen.inside ? index : -1;
)";

constexpr std::string_view kAveragePoolSource = R"(
  Value sums[kWidth] = {};
  Index taps = 0;
  for_each_tap(p, position, [&](const Tap& tap) {
    taps += p.counts_padding ? tap.covered : tap.inside;
    if (!tap.inside) return;
    const In values = read(tap);
    UNROLLED for (int j = 0; j < kWidth; ++j) sums[j] += widen(values.at[j]);
  });
  UNROLLED for (int j = 0; j < kWidth; ++j) results.at[j] = narrow(sums[j] / taps);
)";

}  // namespace

absl::StatusOr<CompiledKernel> CompilePool(Gpu& gpu, const PoolKernel& kernel) {
  const int64_t width = std::gcd(kernel.channels, kPackBytes / DTypeSize(kernel.dtype));
  const int64_t packs = kernel.channels / width;
  const int64_t count = kernel.planes * Volume(kernel.window, &WindowAxis::output) * packs;
  const int64_t inputs = kernel.planes * Volume(kernel.window, &WindowAxis::input) * packs;
  SourceBuilder source = WindowSource(kernel.window, std::max(count, inputs));
  source.ElementType(kernel.dtype);
  source.Constant("kWidth", width);
  source.Type("In", "Pack<T, kWidth>");
  source.Type("Out", kernel.op == PoolKernel::Op::kMaxIndex ? "long long" : "In");
  source.LaunchParameter("Out*", "out");
  source.LaunchParameter("const In*", "in");
  source.Divisor("packs", packs);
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
