// A map that reads totals of its own rows. A team of threads shares each row, and keeps it in
// registers from the first total to the store. A row that is too long for that is read again for
// each total, mostly from the cache.
#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>

#include <algorithm>
#include <bit>

#include "common/status_macros.h"
#include "server/worker/cuda/kernels.h"
#include "server/worker/cuda/map_source.h"
#include "server/worker/cuda/program_source.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kMostRowPacksPerThread = 4;

// A row need not start or end with a pack, so elements of its neighbours are masked. A team past
// the last row repeats that row and stores nothing, since all threads must reach the barriers.
constexpr std::string_view kRowTeamSource = R"(
struct Row {
  Index begin, first, last;
  unsigned team, member;
  bool real;
  Loaded in[kPacks];
  INLINE Row(const Params& p) : team(1u << p.team_bits), member(threadIdx.x & (team - 1)) {
    const Index row = (Index)blockIdx.x * (kThreads >> p.team_bits) + (threadIdx.x >> p.team_bits);
    real = row < p.rows;
    begin = least(row, p.rows - 1) * p.length;
    first = begin / kWidth + member;
    last = (begin + p.length - 1) / kWidth;
    if (kKept) read(p, first);
  }
  INLINE void read(const Params& p, Index from) {
    UNROLLED for (int u = 0; u < kPacks; ++u) in[u] = load(p, least(from + u * team, last));
  }
  INLINE bool has(const Params& p, Index pack, int j) const {
    return kAligned ? pack <= last : pack * kWidth + j - begin < p.length;
  }
  template <typename Visit>
  INLINE void for_each_pack(const Params& p, const Totals& totals, Visit visit) {
    Index from = first;
    ROLLED do {
      if (!kKept) read(p, from);
      UNROLLED for (int u = 0; u < kPacks; ++u) visit(with_totals(in[u], totals), from + u * team);
      from += kPacks * team;
    } while (!kKept && from <= last);
  }
  template <typename Total, typename Merge>
  INLINE Total share(Total total, Total* of_warp, Merge merge) const {
    UNROLLED for (unsigned lanes = 16; lanes > 0; lanes /= 2) {
      if (lanes < team) total = merge(total, __shfl_xor_sync(~0u, total, lanes));
    }
    if (team <= 32) return total;
    if (member % 32 == 0) of_warp[threadIdx.x / 32] = total;
    __syncthreads();
    of_warp += (threadIdx.x - member) / 32;
    total = of_warp[0];
    ROLLED for (unsigned i = 1; i < team / 32; ++i) total = merge(total, of_warp[i]);
    return total;
  }
};
)";

// $0 numbers the total. $1 and $2 are the types of a pack's part and of the row's, $3 is the
// identity, $4 merges `a` and `b`, and $5 is what is kept of `total`.
constexpr std::string_view kRowTotalSource = R"(  {
    __shared__ $2 of_warp[kThreads / 32];
    const auto merge = []($2 a, $2 b) { return $4; };
    $2 total = $3;
    row.for_each_pack(p, totals, [&](const Loaded& in, Index pack) {
      $1 part = $3;
      UNROLLED for (int j = 0; j < kWidth; ++j) {
        const $1 a = part, b = row.has(p, pack, j) ? term$0::compute(p, in, j, true) : ($1)$3;
        part = $4;
      }
      total = merge(total, ($2)part);
    });
    total = row.share(total, of_warp, merge);
    totals.at$0 = $5;
  }
)";

// `volatile` keeps the compiler from merging the branches, which would split the wide store.
constexpr std::string_view kRowStoreSource = R"(
KERNEL {
  Row row(p);
  Totals totals = {};
$0  if (!row.real) return;
  row.for_each_pack(p, totals, [&](const Loaded& in, Index pack) {
    Pack<Out, kWidth> results;
    UNROLLED for (int j = 0; j < kWidth; ++j) results.at[j] = compute(p, in, j, true);
    if (row.has(p, pack, 0) && row.has(p, pack, kWidth - 1)) {
      ((Pack<Out, kWidth>*)p.out)[pack] = results;
    } else if (!kAligned) {
      UNROLLED for (int j = 0; j < kWidth; ++j) {
        if (row.has(p, pack, j)) ((volatile Out*)p.out)[pack * kWidth + j] = results.at[j];
      }
    }
  });
}
)";

// The map that reduces total `index`. What it does not need is left for the compiler to drop.
MapKernel MapOfTotal(const RowKernel& kernel, size_t index) {
  const RowKernel::Total& total = kernel.totals[index];
  MapKernel map = kernel.map;
  map.program.resize(std::max<int64_t>(total.of + 1 - std::ssize(map.inputs), 0));
  map.program.push_back({ElementOp::kCast, map.RegisterDType(total.of), total.of});
  map.reduction = {.op = total.op, .length = kernel.length};
  return map;
}

std::string RowTotalSource(const RowKernel& kernel, size_t index, bool kept, MapSource& source) {
  using enum Reduction::Op;
  const auto [op, of] = kernel.totals[index];
  const DType dtype = kernel.map.RegisterDType(of);
  const bool adds = op == kSum || op == kMean;
  const std::string_view part = ValueType(dtype);
  return absl::Substitute(
      kRowTotalSource, index, part, adds && !kept ? "double" : part,
      adds         ? "0"
      : op == kMin ? HighestValue(dtype)
                   : LowestValue(dtype),
      adds ? "a + b" : absl::StrCat("a ", op == kMin ? "<" : ">", " b || a != a ? a : b"),
      source.Narrow(dtype, absl::StrCat("(", part, ")(total", op == kMean ? " / p.length)" : ")")));
}

// Adds Totals, with_totals(in, totals), and each total's termN::compute().
void AddRowTotals(const RowKernel& kernel, MapSource& source) {
  std::string fields;
  for (size_t i = 0; i < kernel.totals.size(); ++i) {
    const DType dtype = kernel.map.RegisterDType(kernel.totals[i].of);
    absl::SubstituteAndAppend(&fields, " $0 at$1;", StoredType(dtype), i);
    source.Append(absl::StrCat("namespace term", i, " {\n"));
    AddProgram(MapOfTotal(kernel, i), source);
    source.Append("}\n");
  }
  source.Append(absl::StrCat("struct Totals {", fields, " };\n",
                             "INLINE Loaded with_totals(Loaded in, const Totals& totals) {\n"));
  for (size_t i = 0; i < kernel.map.inputs.size(); ++i) {
    const int32_t total = kernel.map.inputs[i].buffer - kernel.buffers;
    if (total < 0) continue;
    source.Append(absl::Substitute(
        "  UNROLLED for (int j = 0; j < kWidth; ++j) in.in$0.at[j] = totals.at$1;\n", i, total));
  }
  source.Append("  return in;\n}\n");
}

// A few long rows would leave most of the card idle, so each total is a reduction of its own.
absl::StatusOr<CompiledKernel> CompileRowsInPasses(Gpu& gpu, const RowKernel& kernel) {
  std::vector<CompiledKernel> passes;
  for (size_t i = 0; i <= kernel.totals.size(); ++i) {
    ASSIGN_OR_RETURN(
        passes.emplace_back(),
        CompileMap(gpu, i < kernel.totals.size() ? MapOfTotal(kernel, i) : kernel.map));
  }
  return [&gpu, passes = std::move(passes)](const Launch& launch) -> absl::Status {
    ASSIGN_OR_RETURN(std::byte* const totals, gpu.row_totals().Get(launch.lane));
    std::vector<std::byte*> inputs(launch.inputs.begin(), launch.inputs.end());
    for (size_t i = 0; i + 1 < passes.size(); ++i) {
      inputs.push_back(totals + i * (gpu.row_totals().bytes() / RowKernel::kMaxTotals));
    }
    for (size_t i = 0; i + 1 < passes.size(); ++i) {
      RETURN_IF_ERROR(passes[i]({launch.lane, inputs, inputs[launch.inputs.size() + i]}));
    }
    return passes.back()({launch.lane, inputs, launch.output});
  };
}

}  // namespace

absl::StatusOr<CompiledKernel> CompileRow(Gpu& gpu, const RowKernel& kernel) {
  constexpr int64_t kLongRowPacks = 16 * kMostRowPacksPerThread * kBlockThreads;
  const int64_t rows = ElementCount(kernel.map.shape) / kernel.length;
  const int64_t width = WidestPack(kernel.map);
  const bool aligned = kernel.length % width == 0;
  const int64_t packs = DivideUp(kernel.length + (aligned ? 0 : width - 1), width);
  if (packs > kLongRowPacks && rows < std::min(4 * gpu.multiprocessors(), 4096)) {
    return CompileRowsInPasses(gpu, kernel);
  }
  // Small teams spend the least on sharing their totals, but a few rows need large ones.
  const int64_t threads_wanted = gpu.multiprocessors() * kBlockThreads;
  int64_t team = 1;
  while (team < std::min(packs, kBlockThreads) &&
         (team * kMostRowPacksPerThread < packs || rows * team < threads_wanted)) {
    team *= 2;
  }
  const bool kept = team * kMostRowPacksPerThread >= packs;

  MapSource source(kernel.map, width, kernel.buffers);
  source.AddPackLoads();
  source.Constant("kPacks", std::min(DivideUp(packs, team), kMostRowPacksPerThread));
  source.Constant("kKept", kept ? 1 : 0);
  source.Constant("kAligned", aligned ? 1 : 0);
  source.Parameter("unsigned", "team_bits", std::countr_zero(static_cast<uint64_t>(team)));
  source.Parameter("Index", "rows", rows);
  source.Parameter("Index", "length", kernel.length);
  AddRowTotals(kernel, source);
  source.Append(kRowTeamSource);
  std::string totals;
  for (size_t i = 0; i < kernel.totals.size(); ++i)
    totals += RowTotalSource(kernel, i, kept, source);
  source.Append(absl::Substitute(kRowStoreSource, totals));
  ASSIGN_OR_RETURN(LoadedMap map, source.Load(gpu));
  const Grid grid{DivideUp(rows, kBlockThreads / team)};
  return
      [map = std::move(map), grid](const Launch& launch) mutable { return map.Run(launch, grid); };
}

}  // namespace gpuyard::server
