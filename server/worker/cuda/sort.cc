// A merge sort of positions. Blocks first sort tiles in shared memory, and each later launch merges
// pairs of sorted runs. It needs no other memory, since the runs go back and forth between the low
// and high halves of the output's words. Only the part of each run that can be needed is kept.

#include <algorithm>
#include <array>
#include <bit>

#include "common/status_macros.h"
#include "server/protocol/sort_keys.h"
#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kSortTile = 1024;

constexpr std::string_view kSortKeySource = R"(
INLINE Key key_of(const Params& p, Key bits) {
  if (p.infinity == 0) return bits ^ p.sign ^ p.flip;
  const Key size = bits & (p.sign - 1);
  const Key number = bits & p.sign ? p.sign - size : p.sign + size;
  return (size > p.infinity ? p.sign + p.infinity + 1 : number) ^ p.flip;
}
)";

// A bitonic network on runs of 2^run_bits elements, of which a tile may hold several. Padding has
// the greatest key and positions past the row's end, so it sorts last.
constexpr std::string_view kTileSortSource = R"(
KERNEL {
  __shared__ Key keys[kTile];
  __shared__ unsigned positions[kTile];
  const unsigned run = 1u << p.run_bits;
  const Index first_run = (Index)blockIdx.x * (kTile >> p.run_bits);
  UNROLLED for (int u = 0; u < kTile / kThreads; ++u) {
    const unsigned i = u * kThreads + threadIdx.x;
    Index row = first_run + (i >> p.run_bits);
    const Index position = take(row, p.runs) * run + (i & (run - 1));
    const bool inside = row < p.rows && position < p.length;
    keys[i] = inside ? key_of(p, p.x[row * p.length + position]) : ~(Key)0;
    positions[i] = (unsigned)position;
  }
  __syncthreads();
  ROLLED for (unsigned size = 2; size <= run; size *= 2) {
    ROLLED for (unsigned gap = size / 2; gap > 0; gap /= 2) {
      UNROLLED for (int u = 0; u < kTile / kThreads / 2; ++u) {
        const unsigned pair = u * kThreads + threadIdx.x;
        const unsigned low = 2 * pair - (pair & (gap - 1));
        const unsigned high = 2 * gap == size ? low ^ (size - 1) : low + gap;
        const Key a = keys[low], b = keys[high];
        const unsigned of_a = positions[low], of_b = positions[high];
        if (b < a || (b == a && of_b < of_a)) {
          keys[low] = b;
          keys[high] = a;
          positions[low] = of_b;
          positions[high] = of_a;
        }
      }
      __syncthreads();
    }
  }
  UNROLLED for (int u = 0; u < kTile / kThreads; ++u) {
    const unsigned i = u * kThreads + threadIdx.x;
    const unsigned rank = i & (run - 1);
    Index row = first_run + (i >> p.run_bits);
    const Index place = take(row, p.runs) * run + rank;
    if (row < p.rows && place < p.length && rank < p.needed) {
      ((unsigned long long*)p.halves)[row * p.length + place] = positions[i];
    }
  }
}
)";

// Each block makes one tile of the merged run. Of equal keys, those of the first run come first.
constexpr std::string_view kMergeSource = R"(
KERNEL {
  __shared__ Key keys[kTile];
  __shared__ Index bounds[2];
  const Index row = blockIdx.x / p.tiles / p.pairs;
  const Index start = (Index)(blockIdx.x / p.tiles % p.pairs) * 2 * p.width;
  const Index a_count = least(least(p.width, p.length - start), p.needed);
  const Index b_count =
      start + p.width < p.length ? least(least(p.width, p.length - start - p.width), p.needed) : 0;
  const Index begin = (Index)(blockIdx.x % p.tiles) * kTile;
  const Index end = least(least(a_count + b_count, p.needed), begin + kTile);
  if (begin >= end) return;
  const Bits* const x = p.x + row * p.length;
  unsigned* const halves = p.halves + 2 * (row * p.length + start);
  const unsigned* const from = halves + p.side;

  // How many of the merged elements before each end of the tile are from the first run.
  if (threadIdx.x < 2) {
    const Index rank = threadIdx.x == 0 ? begin : end;
    Index low = rank > b_count ? rank - b_count : 0;
    Index high = least(rank, a_count);
    while (low < high) {
      const Index middle = (low + high) / 2;
      const Key a = key_of(p, x[from[2 * middle]]);
      const Key b = key_of(p, x[from[2 * (p.width + rank - 1 - middle)]]);
      if (a <= b) low = middle + 1; else high = middle;
    }
    bounds[threadIdx.x] = low;
  }
  __syncthreads();
  const Index a_first = bounds[0];
  const Index b_first = p.width + begin - a_first;
  const unsigned of_a = (unsigned)(bounds[1] - a_first);
  const unsigned count = (unsigned)(end - begin);
  unsigned positions[kTile / kThreads];
  UNROLLED for (int u = 0; u < kTile / kThreads; ++u) {
    const unsigned i = u * kThreads + threadIdx.x;
    positions[u] = 0;
    if (i < count) {
      positions[u] = from[2 * (i < of_a ? a_first + i : b_first + (i - of_a))];
      keys[i] = key_of(p, x[positions[u]]);
    }
  }
  __syncthreads();
  UNROLLED for (int u = 0; u < kTile / kThreads; ++u) {
    const unsigned i = u * kThreads + threadIdx.x;
    if (i < count) {
      const Key key = keys[i];
      unsigned low = i < of_a ? of_a : 0;
      unsigned high = i < of_a ? count : of_a;
      while (low < high) {
        const unsigned middle = (low + high) / 2;
        if (i < of_a ? keys[middle] < key : keys[middle] <= key) low = middle + 1; else high = middle;
      }
      halves[2 * (begin + (i + low - of_a)) + (1 - p.side)] = positions[u];
    }
  }
}
)";

constexpr std::string_view kWidenPositionsSource = R"(
KERNEL {
  Index row = thread_index(1);
  const Index place = take(row, p.needed);
  if (row >= p.rows) return;
  unsigned* const halves = p.halves + 2 * (row * p.length + place);
  halves[0] = halves[p.side];
  halves[1] = 0;
}
)";

SourceBuilder PositionsSource(const SortKernel& kernel) {
  SourceBuilder source(2 * kernel.rows * kernel.length + 2 * kSortTile);
  source.LaunchParameter("unsigned*", "halves");
  source.Parameter("Index", "rows", kernel.rows);
  source.Parameter("Index", "length", kernel.length);
  return source;
}

SourceBuilder KeysSource(const SortKernel& kernel) {
  constexpr std::array kUnsigned = {DType::kUInt8, DType::kUInt16, DType::kUInt32, DType::kUInt64};
  const DType bits = kUnsigned[std::countr_zero(static_cast<uint64_t>(DTypeSize(kernel.dtype)))];
  const SortKeyFormat format = SortKeyFormatOf(kernel.dtype);
  SourceBuilder source = PositionsSource(kernel);
  source.Type("Bits", StoredType(bits));
  source.Type("Key", WrappingType(bits));
  source.Constant("kTile", kSortTile);
  source.LaunchParameter("const Bits*", "x");
  source.Parameter("Index", "needed", kernel.needed);
  source.Parameter("Key", "sign", static_cast<int64_t>(format.sign));
  source.Parameter("Key", "infinity", static_cast<int64_t>(format.infinity));
  source.Parameter("Key", "flip", kernel.descending ? -1 : 0);
  source.Append(kSortKeySource);
  return source;
}

// Goes on from sorted tiles, whose positions are in the low halves.
absl::StatusOr<CompiledKernel> CompileMerges(Gpu& gpu, const SortKernel& kernel) {
  SourceBuilder merging = KeysSource(kernel);
  merging.LaunchParameter("Index", "width");
  for (const std::string_view name : {"pairs", "tiles", "side"})
    merging.LaunchParameter("unsigned", name);
  merging.Append(kMergeSource);
  ASSIGN_OR_RETURN(LoadedKernel merge, gpu.Load(merging));

  SourceBuilder widening = PositionsSource(kernel);
  widening.LaunchParameter("unsigned", "side");
  widening.Divisor("needed", kernel.needed);
  widening.Append(kWidenPositionsSource);
  ASSIGN_OR_RETURN(LoadedKernel widen, gpu.Load(widening));

  return [kernel, merge = std::move(merge),
          widen = std::move(widen)](const Launch& launch) mutable -> absl::Status {
    const int64_t halves = AddressWord(launch.output);
    int64_t side = 0;
    for (int64_t width = kSortTile; width < kernel.length; width *= 2, side = 1 - side) {
      const int64_t pairs = DivideUp(kernel.length, 2 * width);
      const int64_t tiles = DivideUp(std::min(kernel.needed, 2 * width), kSortTile);
      RETURN_IF_ERROR(
          merge.Run(launch.lane, {kernel.rows * pairs * tiles},
                    {halves, AddressWord(launch.inputs[0]), width, pairs, tiles, side}));
    }
    return widen.Run(launch.lane, {DivideUp(kernel.rows * kernel.needed, kBlockThreads)},
                     {halves, side});
  };
}

}  // namespace

absl::StatusOr<CompiledKernel> CompileSort(Gpu& gpu, const SortKernel& kernel) {
  const int run_bits =
      std::bit_width(static_cast<uint64_t>(std::min(kernel.length, kSortTile) - 1));
  const int64_t runs = DivideUp(kernel.length, kSortTile);
  SourceBuilder source = KeysSource(kernel);
  source.Parameter("unsigned", "run_bits", run_bits);
  source.Divisor("runs", runs);
  source.Append(kTileSortSource);
  ASSIGN_OR_RETURN(LoadedKernel loaded, gpu.Load(source));
  CompiledKernel merges;
  if (runs > 1) {
    ASSIGN_OR_RETURN(merges, CompileMerges(gpu, kernel));
  }
  const Grid grid{DivideUp(kernel.rows * runs, kSortTile >> run_bits)};
  return [loaded = std::move(loaded), merges = std::move(merges),
          grid](const Launch& launch) mutable -> absl::Status {
    RETURN_IF_ERROR(
        loaded.Run(launch.lane, grid, {AddressWord(launch.output), AddressWord(launch.inputs[0])}));
    return merges ? merges(launch) : absl::OkStatus();
  };
}

}  // namespace gpuyard::server
