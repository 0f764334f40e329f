// The most temporary memory that a CPU worker takes, which the host's budget leaves room for.
#pragma once

#include <cstdint>

namespace gpuyard::server {

// For the part of a batch that a kernel is working on, or the block that a thread is.
inline constexpr int64_t kScratchBytes = int64_t{16} << 20;
// For copies of a whole image and its weights. A larger one goes a slower way, in blocks.
inline constexpr int64_t kMostCopyScratchBytes = 16 * kScratchBytes;

// One such copy is for half types in float32, and the other is for oneDNN's buffers. Besides its
// block, a thread has the buffers that the libraries pack matrices into.
constexpr int64_t CpuScratchBytes(int threads) {
  return 2 * kMostCopyScratchBytes + threads * (3 * kScratchBytes);
}

}  // namespace gpuyard::server
