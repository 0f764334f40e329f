// Gather and Concat, which move rows of bytes in the widest units that divide them.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <numeric>

#include "common/status_macros.h"
#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {
namespace {

constexpr size_t kInputsPerLaunch = 16;

constexpr std::string_view kGatherSource = R"(
KERNEL {
  const Index first = thread_index(kUnits);
  if (first >= p.units) return;
  Index from[kUnits];
  bool in_range = true;
  UNROLLED for (int u = 0; u < kUnits; ++u) {
    Index outer = least(first + u * kThreads, p.units - 1);
    const Index within = take(outer, p.row);
    const long long given = p.indices[take(outer, p.count)];
    const unsigned long long row = given < 0 ? given + p.length : given;
    in_range &= row < (unsigned long long)p.length;
    from[u] = (outer * (Index)p.length + (Index)row) * p.row.size + within;
  }
  if (!in_range) return report(p.fault, p.out_of_range);
  Unit units[kUnits];
  UNROLLED for (int u = 0; u < kUnits; ++u) units[u] = p.data[from[u]];
  UNROLLED for (int u = 0; u < kUnits; ++u) {
    if (first + u * kThreads < p.units) p.out[first + u * kThreads] = units[u];
  }
}
)";

// Each input has its own run of blocks.
constexpr std::string_view kConcatSource = R"(
KERNEL {
  int input = 0;
  UNROLLED for (int step = kInputs / 2; step > 0; step /= 2) {
    if (p.first_block[input + step] <= blockIdx.x) input += step;
  }
  const Divisor row = p.rows[input];
  const Index count = p.outer * row.size;
  const Index first = thread_index(kUnits) - (Index)p.first_block[input] * (kUnits * kThreads);
  if (first >= count) return;
  const Unit* const in = p.in[input];
  const Index start = p.starts[input];
  Unit units[kUnits];
  UNROLLED for (int u = 0; u < kUnits; ++u) units[u] = in[least(first + u * kThreads, count - 1)];
  UNROLLED for (int u = 0; u < kUnits; ++u) {
    Index outer = first + u * kThreads;
    if (outer >= count) return;
    const Index within = take(outer, row);
    p.out[outer * p.output_row + start + within] = units[u];
  }
}
)";

// Enough to keep memory busy, as far as registers allow.
int64_t UnitsPerThread(int64_t unit_bytes) { return std::clamp<int64_t>(32 / unit_bytes, 4, 16); }

int64_t BlocksFor(int64_t units, int64_t unit_bytes) {
  return DivideUp(units, UnitsPerThread(unit_bytes) * kBlockThreads);
}

SourceBuilder RowCopySource(int64_t unit_bytes, int64_t largest_index) {
  SourceBuilder source(largest_index);
  source.Type("Unit", unit_bytes >= 4   ? absl::StrCat("Pack<unsigned, ", unit_bytes / 4, ">")
                      : unit_bytes == 2 ? "unsigned short"
                                        : "unsigned char");
  source.Constant("kUnits", UnitsPerThread(unit_bytes));
  source.LaunchParameter("Unit*", "out");
  return source;
}

}  // namespace

absl::StatusOr<CompiledKernel> CompileGather(Gpu& gpu, const GatherKernel& kernel) {
  const int64_t unit_bytes = std::gcd(kernel.row_bytes, kPackBytes);
  const int64_t row = kernel.row_bytes / unit_bytes;
  const int64_t units = kernel.outer * kernel.count * row;
  SourceBuilder source =
      RowCopySource(unit_bytes, std::max(units, kernel.outer * kernel.length * row));
  source.LaunchParameter("const Unit*", "data");
  source.LaunchParameter(absl::StrCat("const ", StoredType(kernel.index_dtype), "*"), "indices");
  source.FaultParameter();
  source.Parameter("unsigned long long", "out_of_range",
                   FaultFlag::Code({DataFault::Kind::kIndexOutOfRange, kernel.node}));
  source.Parameter("Index", "units", units);
  source.Parameter("long long", "length", kernel.length);
  source.Divisor("row", row);
  source.Divisor("count", kernel.count);
  source.Append(kGatherSource);
  ASSIGN_OR_RETURN(LoadedKernel loaded, gpu.Load(source));
  const Grid grid{BlocksFor(units, unit_bytes)};
  return [&gpu, loaded = std::move(loaded), grid](const Launch& launch) mutable -> absl::Status {
    ASSIGN_OR_RETURN(const std::byte* flag, gpu.faults().Arm(launch.lane));
    return loaded.Run(launch.lane, grid,
                      {AddressWord(launch.output), AddressWord(launch.inputs[0]),
                       AddressWord(launch.inputs[1]), AddressWord(flag)});
  };
}

absl::StatusOr<CompiledKernel> CompileConcat(Gpu& gpu, const ConcatKernel& kernel) {
  const std::vector<int64_t>& row_bytes = kernel.row_bytes;
  int64_t unit_bytes = kPackBytes;
  for (const int64_t bytes : row_bytes) unit_bytes = std::gcd(unit_bytes, bytes);
  const int64_t output_row = std::reduce(row_bytes.begin(), row_bytes.end()) / unit_bytes;

  std::vector<std::pair<LoadedKernel, Grid>> launches;
  int64_t start = 0;
  for (size_t first = 0; first < row_bytes.size(); first += kInputsPerLaunch) {
    std::vector<int64_t> rows;
    std::vector<int64_t> starts;
    std::vector<int64_t> first_blocks;
    int64_t blocks = 0;
    // The places that are left over start past the last block, so none is chosen.
    for (size_t i = first; i < first + kInputsPerLaunch; ++i) {
      const int64_t row = i < row_bytes.size() ? row_bytes[i] / unit_bytes : 0;
      rows.push_back(std::max<int64_t>(row, 1));
      starts.push_back(start);
      first_blocks.push_back(blocks);
      start += row;
      blocks += BlocksFor(kernel.outer * row, unit_bytes);
    }
    SourceBuilder source = RowCopySource(unit_bytes, kernel.outer * output_row);
    source.Constant("kInputs", kInputsPerLaunch);
    source.LaunchArray("const Unit*", "in", kInputsPerLaunch);
    source.Parameter("Index", "outer", kernel.outer);
    source.Parameter("Index", "output_row", output_row);
    source.Divisors("rows", rows);
    source.IndexArray("starts", starts);
    source.IndexArray("first_block", first_blocks);
    source.Append(kConcatSource);
    ASSIGN_OR_RETURN(LoadedKernel loaded, gpu.Load(source));
    launches.emplace_back(std::move(loaded), Grid{blocks});
  }
  return [launches = std::move(launches)](const Launch& launch) mutable -> absl::Status {
    std::span<std::byte* const> rest = launch.inputs;
    for (auto& [loaded, grid] : launches) {
      const size_t count = std::min(rest.size(), kInputsPerLaunch);
      std::array<int64_t, 1 + kInputsPerLaunch> words = {AddressWord(launch.output)};
      std::ranges::transform(rest.first(count), words.begin() + 1, AddressWord);
      RETURN_IF_ERROR(loaded.Run(launch.lane, grid, words));
      rest = rest.subspan(count);
    }
    return absl::OkStatus();
  };
}

}  // namespace gpuyard::server
