#include <algorithm>

#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/parallel.h"
#include "server/worker/cpu/vector_math.h"

namespace gpuyard::server {
namespace {

template <typename T>
CompiledKernel RandomUniform(const RandomUniformKernel& kernel) {
  return [kernel](const Launch& launch) {
    const uint64_t key = kernel.seed + (kernel.add_nonce ? launch.nonce : 0);
    constexpr int64_t kPerBlock = 16 / sizeof(T);
    ParallelFor(kernel.count, kThreadBytes / sizeof(T), [&](int64_t begin, int64_t end) {
      const auto low = static_cast<T>(kernel.low);
      const auto scale = static_cast<T>(kernel.scale);
      const auto highest = static_cast<T>(kernel.highest);
      std::array<uint32_t, 4 * kPhiloxBatch> words;
      for (int64_t start = begin; start < end; start += kPerBlock * kPhiloxBatch) {
        Loops().philox(key, start / kPerBlock, launch.iteration, kernel.stream, words.data());
        T* const output = reinterpret_cast<T*>(launch.output) + start;
        const int64_t size = std::min(kPerBlock * kPhiloxBatch, end - start);
#pragma omp simd
        for (int64_t i = 0; i < size; ++i) {
          T fraction;
          if constexpr (sizeof(T) == 4) {
            fraction = static_cast<T>(static_cast<int32_t>(words[i] >> 8)) * 0x1p-24F;
          } else {
            const uint64_t pair = uint64_t{words[2 * i]} << 32 | words[2 * i + 1];
            fraction = static_cast<T>(static_cast<int64_t>(pair >> 11)) * 0x1p-53;
          }
          const T value = low + scale * fraction;
          output[i] = highest < value ? highest : value;
        }
      }
    });
    return absl::OkStatus();
  };
}

}  // namespace

CompiledKernel CompileForCpu(const RandomUniformKernel& kernel) {
  if (kernel.dtype == DType::kFloat32) return RandomUniform<float>(kernel);
  return RandomUniform<double>(kernel);
}

}  // namespace gpuyard::server
