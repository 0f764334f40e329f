// Kernels that make one pass over their output.

#include "server/protocol/strides.h"
#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/vector_math.h"

namespace gpuyard::server {
namespace {

// A program runs on one tile at a time, so its intermediate values stay in the first-level cache.
constexpr int64_t kTile = 1024;
constexpr int64_t kGrain = 64 * kTile;

template <typename T>
class TiledProgram {
 public:
  explicit TiledProgram(const ElementwiseKernel& kernel)
      : kernel_(kernel), count_(ElementCount(kernel.shape)) {
    for (const Strides& view : kernel.strides) access_.push_back(AccessOf(kernel.shape, view));
  }

  absl::Status operator()(const Launch& launch) const {
    ParallelFor(count_, kGrain, [&](int64_t begin, int64_t end) { Run(launch, begin, end); });
    return absl::OkStatus();
  }

 private:
  void Run(const Launch& launch, int64_t begin, int64_t end) const {
    const size_t inputs = access_.size();
    const size_t count = inputs + kernel_.program.size();
    thread_local std::vector<T> scratch;
    thread_local std::vector<const T*> registers;
    if (registers.size() < count) {
      scratch.resize(count * kTile);
      registers.resize(count);
    }
    for (int64_t start = begin; start < end; start += kTile) {
      const int64_t size = std::min(kTile, end - start);
      for (size_t i = 0; i < inputs; ++i) {
        const auto* input = reinterpret_cast<const T*>(launch.inputs[i]);
        T* const tile = &scratch[i * kTile];
        registers[i] = access_[i] == Access::kDense ? input + start : tile;
        if (access_[i] == Access::kStrided) {
          GatherRange(input, kernel_.shape, kernel_.strides[i], start, start + size, tile);
        } else if (access_[i] == Access::kScalar && start == begin) {
          std::fill_n(tile, size, *input);
        }
      }
      for (size_t i = inputs; i < count; ++i) {
        const Instruction& instruction = kernel_.program[i - inputs];
        T* const result =
            i + 1 == count ? reinterpret_cast<T*>(launch.output) + start : &scratch[i * kTile];
        Apply(instruction.op, registers[instruction.a], registers[instruction.b], size, result);
        registers[i] = result;
      }
    }
  }

  ElementwiseKernel kernel_;
  int64_t count_;
  std::vector<Access> access_;
};

template <typename T>
CompiledKernel RandomUniform(const RandomUniformKernel& kernel) {
  return [kernel](const Launch& launch) {
    const uint64_t key = kernel.seed + (kernel.add_nonce ? launch.nonce : 0);
    const auto low = static_cast<T>(kernel.low);
    const auto scale = static_cast<T>(kernel.scale);
    const auto highest = static_cast<T>(kernel.highest);
    constexpr int64_t kPerBlock = 16 / sizeof(T);
    ParallelFor(kernel.count, kGrain, [&](int64_t begin, int64_t end) {
      std::array<uint32_t, 4 * kPhiloxBatch> words;
      for (int64_t start = begin; start < end; start += kPerBlock * kPhiloxBatch) {
        PhiloxBatch(key, start / kPerBlock, words.data());
        T* const output = reinterpret_cast<T*>(launch.output) + start;
        const int64_t size = std::min(kPerBlock * kPhiloxBatch, end - start);
        for (int64_t i = 0; i < size; ++i) {
          T fraction;
          if constexpr (sizeof(T) == 4) {
            fraction = static_cast<T>(static_cast<int32_t>(words[i] >> 8)) * 0x1p-24F;
          } else {
            const uint64_t pair = uint64_t{words[2 * i]} << 32 | words[2 * i + 1];
            fraction = static_cast<T>(static_cast<int64_t>(pair >> 11)) * 0x1p-53;
          }
          output[i] = std::min(low + scale * fraction, highest);
        }
      }
    });
    return absl::OkStatus();
  };
}

template <typename T>
CompiledKernel StridedCopy(const StridedCopyKernel& kernel) {
  return [kernel](const Launch& launch) {
    const T* input = reinterpret_cast<const T*>(launch.inputs[0]) + kernel.offset;
    ParallelFor(ElementCount(kernel.shape), kGrain, [&](int64_t begin, int64_t end) {
      GatherRange(input, kernel.shape, kernel.strides, begin, end,
                  reinterpret_cast<T*>(launch.output) + begin);
    });
    return absl::OkStatus();
  };
}

}  // namespace

absl::StatusOr<CompiledKernel> CompileForCpu(const ElementwiseKernel& kernel) {
  if (kernel.dtype == DType::kFloat32) return TiledProgram<float>(kernel);
  return TiledProgram<double>(kernel);
}

absl::StatusOr<CompiledKernel> CompileForCpu(const RandomUniformKernel& kernel) {
  if (kernel.dtype == DType::kFloat32) return RandomUniform<float>(kernel);
  return RandomUniform<double>(kernel);
}

absl::StatusOr<CompiledKernel> CompileForCpu(const StridedCopyKernel& kernel) {
  switch (kernel.element_bytes) {
    case 1:
      return StridedCopy<uint8_t>(kernel);
    case 2:
      return StridedCopy<uint16_t>(kernel);
    case 4:
      return StridedCopy<uint32_t>(kernel);
    default:
      return StridedCopy<uint64_t>(kernel);
  }
}

}  // namespace gpuyard::server
