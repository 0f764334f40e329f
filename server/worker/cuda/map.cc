// Chooses the form of a map's kernel, and has the plainest: each thread maps a few packs.
#include <algorithm>

#include "common/status_macros.h"
#include "server/protocol/strides.h"
#include "server/worker/cuda/kernels.h"
#include "server/worker/cuda/map_source.h"

namespace gpuyard::server {
namespace {

// With every thread waiting for this much, a card of several TB/s has enough loads in flight.
constexpr int64_t kMapBytesInFlight = 32;
constexpr int64_t kMostPacksPerThread = 4;

// All loads come first, since the output may be an input and the compiler could not move them.
constexpr std::string_view kPlainMapSource = R"(
KERNEL {
  const Index first = thread_index(kPacks);
  const Index last = (p.count - 1) / kWidth;
  if (first > last) return;
  Loaded in[kPacks];
  UNROLLED for (int u = 0; u < kPacks; ++u) in[u] = load(p, least(first + u * kThreads, last));
  UNROLLED for (int u = 0; u < kPacks; ++u) {
    const Index pack = first + u * kThreads;
    Pack<Out, kWidth> results;
    UNROLLED for (int j = 0; j < kWidth; ++j) {
      results.at[j] = compute(p, in[u], j, pack * kWidth + j < p.count);
    }
    if (pack <= last) store(p.out, pack, p.count, results);
  }
}
)";

absl::StatusOr<CompiledKernel> CompilePlainMap(Gpu& gpu, const MapKernel& kernel) {
  const int64_t width = WidestPack(kernel);
  MapSource source(kernel, width);
  const int64_t bytes = source.AddPackLoads();
  const int64_t packs =
      std::min(DivideUp(kMapBytesInFlight, bytes > 0 ? bytes : kPackBytes), kMostPacksPerThread);
  source.Constant("kPacks", packs);
  source.StoreHelper();
  source.Append(kPlainMapSource);
  ASSIGN_OR_RETURN(LoadedMap map, source.Load(gpu));
  const Grid grid{DivideUp(ElementCount(kernel.shape), width * packs * kBlockThreads)};
  return
      [map = std::move(map), grid](const Launch& launch) mutable { return map.Run(launch, grid); };
}

// Maps that differ only in ways that do not matter then share a compiled kernel.
MapKernel Canonical(MapKernel kernel) {
  std::vector<Strides> views;
  views.reserve(kernel.inputs.size());
  for (MapInput& input : kernel.inputs) views.push_back(std::move(input.strides));
  MergeDimensions(kernel.shape, views);
  for (size_t i = 0; i < views.size(); ++i) kernel.inputs[i].strides = std::move(views[i]);
  if (kernel.program.empty() && !kernel.reduction.has_value()) {
    DType& copied = kernel.inputs[0].dtype;
    for (const DType dtype : {DType::kUInt8, DType::kFloat16, DType::kInt32, DType::kInt64}) {
      if (DTypeSize(dtype) == DTypeSize(copied)) copied = dtype;
    }
  }
  return kernel;
}

}  // namespace

absl::StatusOr<CompiledKernel> CompileMap(Gpu& gpu, const MapKernel& kernel) {
  MapKernel canonical = Canonical(kernel);
  if (canonical.reduction.has_value()) return CompileReduction(gpu, canonical);
  if (const std::optional<size_t> axis = TransposedAxis(canonical)) {
    return CompileTransposingMap(gpu, std::move(canonical), *axis);
  }
  return CompilePlainMap(gpu, canonical);
}

absl::StatusOr<CompiledKernel> CompileBiasFill(Gpu& gpu, DType dtype, const Shape& output) {
  return CompileMap(
      gpu, {.shape = output, .inputs = {{.dtype = dtype, .buffer = 2, .strides = {0, 1, 0}}}});
}

}  // namespace gpuyard::server
