// Running sums and products. A team of a block's threads goes along each column. When that leaves
// the card idle, columns are cut into pieces, and an earlier launch finds the total of each piece.

#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>

#include <algorithm>
#include <bit>

#include "common/status_macros.h"
#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kScanRun = 8;  // The consecutive elements that a thread takes in each round.
constexpr int64_t kScanBlocksPerMultiprocessor = 4;
constexpr int64_t kScanTotalBytes = 16;

constexpr std::string_view kScanTotalSource = R"(
typedef $0 Total;
INLINE Total identity() { return $1; }
INLINE Total total_of(Value x) { return x; }
INLINE Total merge(Total a, Total b) { return a $2 b; }
INLINE Value value_of(Total total) { return (Value)total; }
)";

// The product of a later piece could overflow by itself, and a zero before it would then give NaN.
// So the total is fraction * kStep^steps.
constexpr std::string_view kScaledProductSource = R"(
struct Total { double fraction; long long steps; };
constexpr double kStep = 4294967296.0 * 4294967296.0 * 4294967296.0 * 4294967296.0 *
                         4294967296.0 * 4294967296.0 * 4294967296.0 * 4294967296.0;
INLINE Total scaled(double fraction, long long steps) {
  if (fraction == 0 || fraction - fraction != 0) return Total{fraction, 0};
  ROLLED for (; fabs(fraction) > kStep; ++steps) fraction *= 1 / kStep;
  ROLLED for (; fabs(fraction) < 1 / kStep; --steps) fraction *= kStep;
  return Total{fraction, steps};
}
INLINE Total identity() { return Total{1, 0}; }
INLINE Total total_of(Value x) { return scaled(x, 0); }
INLINE Total merge(Total a, Total b) { return scaled(a.fraction * b.fraction, a.steps + b.steps); }
INLINE Value value_of(Total total) {
  const double factor = total.steps > 0 ? kStep : 1 / kStep;
  const long long steps = total.steps > 0 ? total.steps : -total.steps;
  ROLLED for (int i = 0; i < steps && i < 6; ++i) total.fraction *= factor;
  return (Value)total.fraction;
}
)";

// Every thread of a block makes the same calls of scan_team, since it has barriers.
constexpr std::string_view kScanSource = R"(
struct Prefix { Total before; Total all; };
INLINE Prefix scan_team(const Params& p, Total* shared, unsigned member, Total own) {
  if (p.team == 1) return Prefix{identity(), own};
  shared[threadIdx.x] = own;
  __syncthreads();
  ROLLED for (unsigned step = 1; step < p.team; step *= 2) {
    if (member >= step) own = merge(shared[threadIdx.x - step * p.member_stride], own);
    __syncthreads();
    shared[threadIdx.x] = own;
    __syncthreads();
  }
  const Prefix prefix = {member > 0 ? shared[threadIdx.x - p.member_stride] : identity(),
                         shared[threadIdx.x + (p.team - 1 - member) * p.member_stride]};
  __syncthreads();
  return prefix;
}
KERNEL {
  __shared__ Total shared[kThreads];
  Total* const pieces = (Total*)p.pieces;
  const unsigned member = threadIdx.x / p.member_stride % p.team;
  const unsigned within = p.member_stride == 1 ? threadIdx.x / p.team : threadIdx.x % p.member_stride;
  const Index column = (Index)blockIdx.x * (kThreads / p.team) + within;
  const bool live = column < p.columns;
  Index outer = live ? column : 0;
  const Index offset = take(outer, p.inner);
  const Index start = outer * p.length * p.inner.size + offset;

  Total carry = identity();
  if (!p.totals_only && blockIdx.y > 0) {
    ROLLED for (unsigned piece = member; live && piece < blockIdx.y; piece += p.team) {
      carry = merge(carry, pieces[piece * p.columns + column]);
    }
    carry = scan_team(p, shared, member, carry).all;
  }
  const Index begin = blockIdx.y * p.piece_length;
  const Index end = least(begin + p.piece_length, p.length);
  ROLLED for (Index round = begin; round < end; round += p.team * kRun) {
    const Index first = round + member * kRun;
    Total totals[kRun];
    UNROLLED for (int u = 0; u < kRun; ++u) {
      const bool inside = live && first + u < end;
      totals[u] = inside ? total_of(widen(p.x[start + (first + u) * p.inner.size])) : identity();
    }
    UNROLLED for (int u = 1; u < kRun; ++u) totals[u] = merge(totals[u - 1], totals[u]);
    if (p.totals_only) {
      carry = merge(carry, totals[kRun - 1]);
      continue;
    }
    const Prefix prefix = scan_team(p, shared, member, totals[kRun - 1]);
    const Total before = merge(carry, prefix.before);
    UNROLLED for (int u = 0; u < kRun; ++u) {
      if (live && first + u < end) {
        p.out[start + (first + u) * p.inner.size] = narrow(value_of(merge(before, totals[u])));
      }
    }
    carry = merge(carry, prefix.all);
  }
  if (p.totals_only) {
    carry = scan_team(p, shared, member, carry).all;
    if (live && member == 0) pieces[blockIdx.y * p.columns + column] = carry;
  }
}
)";

std::string ScanTotalSource(const ScanKernel& kernel) {
  const bool sums = kernel.op == ScanKernel::Op::kSum;
  if (!IsFloating(kernel.dtype)) {
    return absl::Substitute(kScanTotalSource, WrappingType(kernel.dtype), sums ? 0 : 1,
                            sums ? "+" : "*");
  }
  // Adding -0 changes no number, not even the sign of a zero.
  return sums ? absl::Substitute(kScanTotalSource, "double", "-0.0", "+")
              : std::string(kScaledProductSource);
}

// A warp reads neighbouring elements: of one row if there is one column, and otherwise of as many
// columns as lie side by side. Beyond that, teams grow only until the threads fill the card.
int64_t ScanTeamSize(const ScanKernel& kernel, int64_t threads_wanted) {
  constexpr int64_t kWarp = 32;
  const auto neighbours =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min(kernel.inner, kWarp))));
  int64_t team = 1;
  while (team * neighbours < kBlockThreads && team * kScanRun < kernel.length &&
         (team * neighbours < kWarp || team * kernel.outer * kernel.inner < threads_wanted)) {
    team *= 2;
  }
  return team;
}

}  // namespace

absl::StatusOr<CompiledKernel> CompileScan(Gpu& gpu, const ScanKernel& kernel) {
  const int64_t columns = kernel.outer * kernel.inner;
  const int64_t blocks_wanted = gpu.multiprocessors() * kScanBlocksPerMultiprocessor;
  const int64_t team = ScanTeamSize(kernel, blocks_wanted * kBlockThreads);
  Grid grid{DivideUp(columns, kBlockThreads / team)};
  const int64_t most_pieces = std::max<int64_t>(
      std::min(blocks_wanted / grid.x, gpu.partials().bytes() / kScanTotalBytes / columns), 1);
  const int64_t piece_length = RoundUp(DivideUp(kernel.length, most_pieces), 2 * team * kScanRun);
  grid.y = DivideUp(kernel.length, piece_length);

  SourceBuilder source(columns * kernel.length + piece_length + kBlockThreads);
  source.ElementType(kernel.dtype);
  source.Constant("kRun", kScanRun);
  source.LaunchParameter("T*", "out");
  source.LaunchParameter("const T*", "x");
  source.LaunchParameter("void*", "pieces");
  source.LaunchParameter("int", "totals_only");
  source.Parameter("Index", "columns", columns);
  source.Parameter("Index", "length", kernel.length);
  source.Parameter("Index", "piece_length", piece_length);
  source.Parameter("unsigned", "team", team);
  source.Parameter("unsigned", "member_stride", kernel.inner == 1 ? 1 : kBlockThreads / team);
  source.Divisor("inner", kernel.inner);
  source.Append(ScanTotalSource(kernel));
  source.Append(kScanSource);
  ASSIGN_OR_RETURN(LoadedKernel loaded, gpu.Load(source));
  return [&gpu, loaded = std::move(loaded), grid](const Launch& launch) mutable -> absl::Status {
    const int64_t out = AddressWord(launch.output);
    const int64_t x = AddressWord(launch.inputs[0]);
    if (grid.y == 1) return loaded.Run(launch.lane, grid, {out, x, 0, 0});
    ASSIGN_OR_RETURN(const std::byte* pieces, gpu.partials().Get(launch.lane));
    RETURN_IF_ERROR(
        loaded.Run(launch.lane, {grid.x, grid.y - 1}, {out, x, AddressWord(pieces), 1}));
    return loaded.Run(launch.lane, grid, {out, x, AddressWord(pieces), 0});
  };
}

}  // namespace gpuyard::server
