// Merges rows into a copy of the data. One thread writes each element, so no atomics are needed and
// the result never varies.

#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>

#include <algorithm>
#include <cmath>

#include "common/status_macros.h"
#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kLeastChunk = 64;
constexpr int64_t kChunkTotalBytes = 8;

// A place counts the updates in the order that brings equal indices together.
constexpr std::string_view kScatterPlacesSource = R"(
INLINE long long index_at(const Params& p, Index place) { return p.indices[p.order[place]]; }
INLINE T update_at(const Params& p, Index place, Index column) {
  return p.updates[(Index)p.order[place] * p.row.size + column];
}
)";

constexpr std::string_view kReplaceSource = R"(
KERNEL {
  Index place = thread_index(1);
  const Index column = take(place, p.row);
  if (place >= p.count) return;
  const long long index = index_at(p, place);
  if (index < 0 || index >= p.length) return report(p.fault, p.out_of_range);
  if (place + 1 < p.count && index_at(p, place + 1) == index) return;
  p.out[(Index)index * p.row.size + column] = update_at(p, place, column);
}
)";

// The thread at the start of a run of equal indices merges the run. An earlier launch totals each
// chunk of places that lies inside one run, so that a long run takes few steps.
constexpr std::string_view kReduceRunsSource = R"(
typedef $0 Total;
INLINE Total merge(Total a, Total b) { return $1; }
INLINE Total total_at(const Params& p, Index place, Index column) {
  return widen(update_at(p, place, column));
}
KERNEL {
  Total* const totals = (Total*)p.totals;
  Index place = thread_index(1);
  const Index column = take(place, p.row);
  if (p.totals_only) {
    if (place >= p.count / p.chunk) return;
    const Index first = place * p.chunk;
    if (index_at(p, first) != index_at(p, first + p.chunk - 1)) return;
    Total total = total_at(p, first, column);
    for (Index i = 1; i < p.chunk; ++i) total = merge(total, total_at(p, first + i, column));
    totals[place * p.row.size + column] = total;
    return;
  }
  if (place >= p.count) return;
  const long long index = index_at(p, place);
  if (index < 0 || index >= p.length) return report(p.fault, p.out_of_range);
  if (place > 0 && index_at(p, place - 1) == index) return;
  T* const out = p.out + (Index)index * p.row.size + column;
  Total total = widen(*out);
  do {
    if (place % p.chunk == 0 && p.count - place >= p.chunk &&
        index_at(p, place + p.chunk - 1) == index) {
      total = merge(total, totals[place / p.chunk * p.row.size + column]);
      place += p.chunk;
    } else {
      total = merge(total, total_at(p, place++, column));
    }
  } while (place < p.count && index_at(p, place) == index);
  *out = narrow((Value)total);
}
)";

std::string ReduceRunsSource(const ScatterKernel& kernel) {
  using enum ScatterKernel::Op;
  if (kernel.op == kMin || kernel.op == kMax) {
    return absl::Substitute(
        kReduceRunsSource, "Value",
        absl::StrCat("b ", kernel.op == kMin ? "<" : ">", " a || b != b ? b : a"));
  }
  return absl::Substitute(kReduceRunsSource,
                          IsFloating(kernel.dtype) ? "double" : WrappingType(kernel.dtype),
                          kernel.op == kAdd ? "a + b" : "a * b");
}

// The square root makes the fewest steps for the longest run. More than `count` means no chunks.
int64_t ChunkLength(const ScatterKernel& kernel, int64_t workspace_bytes) {
  const int64_t most_chunks = workspace_bytes / kChunkTotalBytes / kernel.row;
  // The product of a chunk could overflow, although the running product does not.
  const bool keeps_order = kernel.op == ScatterKernel::Op::kMul && IsFloating(kernel.dtype);
  if (kernel.op == ScatterKernel::Op::kReplace || keeps_order || most_chunks == 0)
    return kernel.count + 1;
  return std::max({kLeastChunk, static_cast<int64_t>(std::sqrt(kernel.count)),
                   DivideUp(kernel.count, most_chunks)});
}

}  // namespace

absl::StatusOr<CompiledKernel> CompileScatter(Gpu& gpu, const ScatterKernel& kernel) {
  const int64_t chunk = ChunkLength(kernel, gpu.partials().bytes());
  SourceBuilder source(std::max(kernel.length, kernel.count) * kernel.row + kBlockThreads);
  source.ElementType(kernel.dtype);
  source.LaunchParameter("T*", "out");
  source.LaunchParameter("const long long*", "indices");
  source.LaunchParameter("const T*", "updates");
  source.LaunchParameter("const long long*", "order");
  source.FaultParameter();
  source.LaunchParameter("void*", "totals");
  source.LaunchParameter("int", "totals_only");
  source.Parameter("unsigned long long", "out_of_range",
                   FaultFlag::Code({DataFault::Kind::kIndexOutOfRange, kernel.node}));
  source.Parameter("long long", "length", kernel.length);
  source.Parameter("Index", "count", kernel.count);
  source.Parameter("Index", "chunk", chunk);
  source.Divisor("row", kernel.row);
  source.Append(kScatterPlacesSource);
  source.Append(kernel.op == ScatterKernel::Op::kReplace ? std::string(kReplaceSource)
                                                         : ReduceRunsSource(kernel));
  ASSIGN_OR_RETURN(LoadedKernel loaded, gpu.Load(source));
  return [&gpu, kernel, chunk,
          loaded = std::move(loaded)](const Launch& launch) mutable -> absl::Status {
    ASSIGN_OR_RETURN(const std::byte* flag, gpu.faults().Arm(launch.lane));
    RETURN_IF_ERROR(GPUYARD_CALL(gpu.driver(), cuMemcpyDtoDAsync, DevicePointer(launch.output),
                                 DevicePointer(launch.inputs[0]),
                                 kernel.length * kernel.row * DTypeSize(kernel.dtype),
                                 gpu.StreamOf(launch.lane).handle()));
    const std::byte* totals = nullptr;
    const auto run = [&](int64_t places, bool totals_only) {
      return loaded.Run(launch.lane, {DivideUp(places * kernel.row, kBlockThreads)},
                        {AddressWord(launch.output), AddressWord(launch.inputs[1]),
                         AddressWord(launch.inputs[2]), AddressWord(launch.inputs[3]),
                         AddressWord(flag), AddressWord(totals), totals_only ? 1 : 0});
    };
    if (chunk <= kernel.count) {
      ASSIGN_OR_RETURN(totals, gpu.partials().Get(launch.lane));
      RETURN_IF_ERROR(run(kernel.count / chunk, /*totals_only=*/true));
    }
    return run(kernel.count, /*totals_only=*/false);
  };
}

}  // namespace gpuyard::server
