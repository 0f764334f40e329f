// How far a request may grow when it is decompressed or padded.
#pragma once

#include <algorithm>
#include <cstddef>

namespace gpuyard {

// A tensor of zeros compresses a thousandfold, so only what is large is held to the ratio.
inline constexpr size_t kFreelyExpandedBytes = size_t{32} << 20;
inline constexpr size_t kMaxExpansion = 100;
inline constexpr size_t kMaxExpandedBytes = size_t{256} << 20;

inline size_t MostExpandedBytes(size_t sent) {
  return std::clamp(sent * kMaxExpansion, kFreelyExpandedBytes, kMaxExpandedBytes);
}

}  // namespace gpuyard
