#include <absl/strings/substitute.h>

#include <bit>

#include "common/status_macros.h"
#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {
namespace {

// Each thread makes one block of Philox4x32-10. $0 is fraction `j` of the block `c`.
constexpr std::string_view kRandomUniformSource = R"(
KERNEL {
  const Index block = thread_index(1);
  if (block > (p.count - 1) / kWidth) return;
  unsigned c[4] = {(unsigned)block, (unsigned)((Word)block >> 32), p.iteration, p.stream};
  unsigned k0 = (unsigned)p.key, k1 = (unsigned)(p.key >> 32);
  UNROLLED for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
    const unsigned next0 = __umulhi(c[2], 0xCD9E8D57u) ^ c[1] ^ k0;
    const unsigned next2 = __umulhi(c[0], 0xD2511F53u) ^ c[3] ^ k1;
    c[1] = c[2] * 0xCD9E8D57u;
    c[3] = c[0] * 0xD2511F53u;
    c[0] = next0;
    c[2] = next2;
  }
  Pack<T, kWidth> results;
  UNROLLED for (int j = 0; j < kWidth; ++j) {
    const T value = p.low + p.scale * ($0);
    results.at[j] = value < p.highest ? value : p.highest;
  }
  store(p.out, block, p.count, results);
}
)";

}  // namespace

absl::StatusOr<CompiledKernel> CompileRandomUniform(Gpu& gpu, const RandomUniformKernel& kernel) {
  const int64_t width = kPackBytes / DTypeSize(kernel.dtype);
  SourceBuilder source(kernel.count);
  source.Type("T", StoredType(kernel.dtype));
  source.Type("Word", "unsigned long long");
  source.Constant("kWidth", width);
  source.StoreHelper();
  source.LaunchParameter("T*", "out");
  source.LaunchParameter("Word", "key");
  source.LaunchParameter("unsigned", "iteration");
  source.Parameter("unsigned", "stream", kernel.stream);
  source.Parameter("Index", "count", kernel.count);
  source.Parameter("T", "low", ValueBits(kernel.dtype, kernel.low));
  source.Parameter("T", "scale", ValueBits(kernel.dtype, kernel.scale));
  source.Parameter("T", "highest", ValueBits(kernel.dtype, kernel.highest));
  source.Append(absl::Substitute(
      kRandomUniformSource,
      kernel.dtype == DType::kFloat32
          ? "(T)(c[j] >> 8) * (T)(1.0 / (1 << 24))"
          : "(T)(((Word)c[2 * j] << 32 | c[2 * j + 1]) >> 11) * (1.0 / (1ull << 53))"));
  ASSIGN_OR_RETURN(LoadedKernel loaded, gpu.Load(source));
  const Grid grid{DivideUp(kernel.count, width * kBlockThreads)};
  return [loaded = std::move(loaded), grid, kernel](const Launch& launch) mutable {
    const uint64_t key = kernel.seed + (kernel.add_nonce ? launch.nonce : 0);
    return loaded.Run(launch.lane, grid,
                      {AddressWord(launch.output), std::bit_cast<int64_t>(key), launch.iteration});
  };
}

}  // namespace gpuyard::server
