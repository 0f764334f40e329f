// A map that ends in a reduction.
//
// A team of threads shares each item: a row, or a pack of columns. With too few items to fill the
// card, each is also split between blocks, and a second launch merges their partial totals. Nothing
// is merged by atomics, so the order is fixed.
#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "common/status_macros.h"
#include "server/worker/cuda/map_source.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kWarpThreads = 32;
constexpr int64_t kReductionBytesInFlight = 64;
// Twice what a multiprocessor can hold, which evens out their ends.
constexpr int64_t kBlocksPerMultiprocessor = 16;
// A split must give each thread this many rounds of loads, to be worth its second launch.
constexpr int64_t kLeastRoundsPerSplit = 4;
// More columns per thread would need over 48 KiB of shared memory.
constexpr int64_t kMostColumnsPerThread = 8;
constexpr int64_t kLargestTotalBytes = 16;

// Each way of reducing defines a Part, which takes one round of loads, and a Total, which takes the
// parts. Floating totals are float64, so the error does not grow with the length.
//
// $0 and $1 are those types, $2 is the identity, and $3 merges `a` and `b`.
constexpr std::string_view kPlainTotalSource = R"(
typedef $0 Part;
typedef $1 Total;
INLINE Part identity() { return $2; }
INLINE Part part_of(const Params& p, Value value, Index step) { return value; }
template <typename S> INLINE S merge(S a, S b) { return $3; }
INLINE Total from_lane_above(Total total, int lanes) { return __shfl_down_sync(~0u, total, lanes); }
)";

// $0 is the value that beats nothing, and $1 the comparison. Of equal values the least key wins; a
// key is the index, with its bits flipped to choose the last.
constexpr std::string_view kIndexTotalSource = R"(
struct Part { Value value; Index key; };
typedef Part Total;
INLINE Part identity() { return {(Value)$0, ~(Index)0}; }
INLINE Part part_of(const Params& p, Value value, Index step) { return {value, step ^ p.flip}; }
INLINE bool beats(Value a, Value b) { return (a $1 b) | ((a != a) & (b == b)); }
INLINE Part merge(Part a, Part b) {
  const bool first = beats(a.value, b.value) | (!beats(b.value, a.value) & (a.key < b.key));
  return {first ? a.value : b.value, first ? a.key : b.key};
}
INLINE Total from_lane_above(Total total, int lanes) {
  return {__shfl_down_sync(~0u, total.value, lanes), __shfl_down_sync(~0u, total.key, lanes)};
}
)";

// A row need not start or end with a pack, so elements of its neighbours are masked.
constexpr std::string_view kRowReductionSource = R"(
INLINE Total reduce_row(const Params& p, Index row, unsigned team, unsigned member) {
  const Index begin = row * p.length;
  const Index last = (begin + p.length - 1) / kWidth;
  Total total = identity();
  ROLLED for (Index first = begin / kWidth + blockIdx.y * team * kPacks + member; first <= last;
              first += gridDim.y * team * kPacks) {
    Loaded in[kPacks];
    UNROLLED for (int u = 0; u < kPacks; ++u) in[u] = load(p, least(first + u * team, last));
    Part round = identity();
    UNROLLED for (int u = 0; u < kPacks; ++u) {
      Part part = identity();
      UNROLLED for (int j = 0; j < kWidth; ++j) {
        const Index step = (first + u * team) * kWidth + j - begin;
        const Part next = part_of(p, compute(p, in[u], j, step < p.length), step);
        part = merge(part, step < p.length ? next : identity());
      }
      round = merge(round, part);
    }
    total = merge(total, (Total)round);
  }
  return total;
}
KERNEL {
  __shared__ Total of_warp[kThreads / 32];
  Total* const partials = (Total*)p.partials;
  const unsigned team = 1u << p.team_bits;
  const unsigned member = threadIdx.x & (team - 1);
  const Index row = (Index)blockIdx.x * (kThreads >> p.team_bits) + (threadIdx.x >> p.team_bits);
  Total total = identity();
  if (row < p.items) {
    if (p.splits_to_merge == 0) total = reduce_row(p, row, team, member);
    ROLLED for (unsigned split = member; split < p.splits_to_merge; split += team) {
      total = merge(total, partials[split * p.items + row]);
    }
  }
  ROLLED for (int lanes = least(team, 32) / 2; lanes > 0; lanes /= 2) {
    total = merge(total, from_lane_above(total, lanes));
  }
  if (team > 32) {
    if (member % 32 == 0) of_warp[threadIdx.x / 32] = total;
    __syncthreads();
  }
  if (member != 0 || row >= p.items) return;
  ROLLED for (unsigned i = 1; i < team / 32; ++i) total = merge(total, of_warp[threadIdx.x / 32 + i]);
  if (gridDim.y > 1) {
    partials[blockIdx.y * p.items + row] = total;
  } else {
    p.out[row] = finish(p, total);
  }
}
)";

// Neighbouring threads have neighbouring columns, and a team's members are `columns` threads apart.
constexpr std::string_view kColumnReductionSource = R"(
typedef Pack<Total, kWidth> Totals;
INLINE void reduce_columns(const Params& p, Index item, unsigned team, unsigned member,
                           Totals& totals) {
  Index outer = item;
  const Index column = take(outer, p.row_packs);
  const Index top = outer * p.length * p.row_packs.size + column;
  ROLLED for (Index first = blockIdx.y * team * kPacks + member; first < p.length;
              first += gridDim.y * team * kPacks) {
    Loaded in[kPacks];
    UNROLLED for (int u = 0; u < kPacks; ++u) {
      in[u] = load(p, top + least(first + u * team, p.length - 1) * p.row_packs.size);
    }
    UNROLLED for (int j = 0; j < kWidth; ++j) {
      Part part = identity();
      UNROLLED for (int u = 0; u < kPacks; ++u) {
        const Index step = first + u * team;
        const Part next = part_of(p, compute(p, in[u], j, step < p.length), step);
        part = merge(part, step < p.length ? next : identity());
      }
      totals.at[j] = merge(totals.at[j], (Total)part);
    }
  }
}
INLINE void merge_into(Totals& totals, const Totals more) {
  UNROLLED for (int j = 0; j < kWidth; ++j) totals.at[j] = merge(totals.at[j], more.at[j]);
}
KERNEL {
  __shared__ Totals of_thread[kThreads];
  Totals* const partials = (Totals*)p.partials;
  const unsigned team = 1u << p.team_bits;
  const unsigned columns = kThreads >> p.team_bits;
  const unsigned member = (threadIdx.x << p.team_bits) / kThreads;
  const Index item = (Index)blockIdx.x * columns + (threadIdx.x & (columns - 1));
  Totals totals;
  UNROLLED for (int j = 0; j < kWidth; ++j) totals.at[j] = identity();
  if (item < p.items) {
    if (p.splits_to_merge == 0) reduce_columns(p, item, team, member, totals);
    ROLLED for (unsigned split = member; split < p.splits_to_merge; split += team) {
      merge_into(totals, partials[split * p.items + item]);
    }
  }
  ROLLED for (unsigned half = team / 2; half > 0; half /= 2) {
    if (member >= half && member < 2 * half) of_thread[threadIdx.x] = totals;
    __syncthreads();
    if (member < half) merge_into(totals, of_thread[threadIdx.x + half * columns]);
  }
  if (member != 0 || item >= p.items) return;
  if (gridDim.y > 1) {
    partials[blockIdx.y * p.items + item] = totals;
  } else {
    Pack<Out, kWidth> results;
    UNROLLED for (int j = 0; j < kWidth; ++j) results.at[j] = finish(p, totals.at[j]);
    ((Pack<Out, kWidth>*)p.out)[item] = results;
  }
}
)";

// Adds Part and Total with their functions, and finish(p, total), which gives what is stored.
void AddTotal(const Reduction& reduction, DType dtype, SourceBuilder& source) {
  using enum Reduction::Op;
  const Reduction::Op op = reduction.op;
  const bool seeks_least = op == kMin || op == kArgMin;
  const std::string_view worst = seeks_least ? HighestValue(dtype) : LowestValue(dtype);
  const std::string_view better = seeks_least ? "<" : ">";
  source.Type("Value", ValueType(dtype));
  std::string result;
  if (op == kArgMin || op == kArgMax) {
    source.Parameter("Index", "flip", reduction.last_index ? -1 : 0);
    source.Append(absl::Substitute(kIndexTotalSource, worst, better));
    result = "total.key ^ p.flip";
  } else {
    if (op == kMin || op == kMax) {
      source.Append(absl::Substitute(kPlainTotalSource, "Value", "Value", worst,
                                     absl::StrCat("a ", better, " b || a != a ? a : b")));
    } else {
      const std::string_view part = IsFloating(dtype) ? ValueType(dtype) : WrappingType(dtype);
      source.Append(absl::Substitute(kPlainTotalSource, part, IsFloating(dtype) ? "double" : "Part",
                                     op == kProduct ? 1 : 0, op == kProduct ? "a * b" : "a + b"));
    }
    result = source.Narrow(dtype, op == kMean ? "(Value)(total / p.length)" : "(Value)total");
  }
  source.Append(
      absl::StrCat("INLINE Out finish(const Params& p, Total total) { return ", result, "; }\n"));
}

struct ReductionWork {
  int64_t items = 0;
  int64_t steps = 0;      // Packs in an item.
  int64_t row_packs = 0;  // Of a reduction of columns; otherwise 0.
  int64_t packs_per_round = 0;
};

// Teams are as large as is needed for a warp to read contiguous memory, and then for the threads to
// fill the card. Small teams spend the least on merging.
int64_t TeamSize(const ReductionWork& work, int64_t threads_wanted) {
  const int64_t neighbours = std::min<int64_t>(
      kWarpThreads, std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(work.row_packs, 1))));
  const int64_t most = std::min(kBlockThreads / neighbours, work.steps / work.packs_per_round);
  const int64_t contiguous = work.row_packs == 0         ? kWarpThreads
                             : neighbours < kWarpThreads ? most
                                                         : 1;
  int64_t team = 1;
  while (2 * team <= most && (team < contiguous || work.items * team < threads_wanted)) team *= 2;
  return team;
}

struct ReductionPass {
  ReductionPass(int64_t items, int64_t team)
      : grid{DivideUp(items, kBlockThreads / team)},
        team_bits(std::countr_zero(static_cast<uint64_t>(team))) {}

  Grid grid;
  int64_t team_bits;
};

}  // namespace

absl::StatusOr<CompiledKernel> CompileReduction(Gpu& gpu, const MapKernel& kernel) {
  const Reduction& reduction = *kernel.reduction;
  const bool by_rows = reduction.inner == 1;
  const int64_t outputs = ElementCount(kernel.shape) / reduction.length;
  int64_t width = WidestPack(kernel);
  if (!by_rows) width = std::gcd(std::min(width, kMostColumnsPerThread), reduction.inner);

  MapSource source(kernel, width);
  const int64_t bytes = source.AddPackLoads();
  const ReductionWork work = {
      .items = by_rows ? outputs : outputs / width,
      .steps = by_rows ? DivideUp(reduction.length, width) : reduction.length,
      .row_packs = by_rows ? 0 : reduction.inner / width,
      // Columns take at least two, as each round costs every column a float64 addition.
      .packs_per_round = std::clamp<int64_t>(
          kReductionBytesInFlight / (bytes > 0 ? bytes : kPackBytes), by_rows ? 1 : 2, 8)};
  source.Constant("kPacks", work.packs_per_round);
  source.LaunchParameter("void*", "partials");
  source.LaunchParameter("unsigned", "team_bits");
  source.LaunchParameter("unsigned", "splits_to_merge");
  source.Parameter("Index", "items", work.items);
  source.Parameter("Index", "length", reduction.length);
  if (!by_rows) source.Divisor("row_packs", work.row_packs);
  AddTotal(reduction, kernel.ResultDType(), source);
  source.Append(by_rows ? kRowReductionSource : kColumnReductionSource);
  ASSIGN_OR_RETURN(LoadedMap map, source.Load(gpu));

  const int64_t blocks_wanted = gpu.multiprocessors() * kBlocksPerMultiprocessor;
  const int64_t team = TeamSize(work, blocks_wanted * kBlockThreads);
  ReductionPass first(work.items, team);
  const int64_t splits =
      std::min({blocks_wanted / first.grid.x,
                work.steps / (team * work.packs_per_round * kLeastRoundsPerSplit),
                gpu.partials().bytes() / kLargestTotalBytes / outputs});
  if (splits <= 1) {
    return [map = std::move(map), first](const Launch& launch) mutable {
      return map.Run(launch, first.grid, {0, first.team_bits, 0});
    };
  }
  first.grid.y = splits;
  const ReductionPass second(
      work.items,
      std::min<int64_t>(kBlockThreads, std::bit_floor(static_cast<uint64_t>(splits / 2))));
  return [&gpu, map = std::move(map), first, second](const Launch& launch) mutable -> absl::Status {
    ASSIGN_OR_RETURN(const std::byte* partials, gpu.partials().Get(launch.lane));
    RETURN_IF_ERROR(map.Run(launch, first.grid, {AddressWord(partials), first.team_bits, 0}));
    return map.Run(launch, second.grid, {AddressWord(partials), second.team_bits, first.grid.y});
  };
}

}  // namespace gpuyard::server
