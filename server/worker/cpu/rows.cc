// Kernels that move whole rows of bytes: Gather and Concat.

#include <algorithm>
#include <cstring>

#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/parallel.h"

namespace gpuyard::server {
namespace {

// Rows are often one element, which is not worth a call.
inline void CopyRow(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else if (bytes == 1) {
    *to = *from;
  } else {
    std::memcpy(to, from, bytes);
  }
}

// Writes the output's rows [begin, end), unless it meets an index that is out of range.
template <typename Index>
bool GatherRows(GatherKernel kernel, const Launch& launch, int64_t begin, int64_t end) {
  const auto* indices = reinterpret_cast<const Index*>(launch.inputs[1]);
  const int64_t block_bytes = kernel.length * kernel.row_bytes;
  const std::byte* block = launch.inputs[0] + begin / kernel.count * block_bytes;
  std::byte* output = launch.output + begin * kernel.row_bytes;
  for (int64_t i = begin % kernel.count; begin < end; ++begin, output += kernel.row_bytes) {
    const int64_t index = indices[i] + (indices[i] < 0 ? kernel.length : 0);
    if (index < 0 || index >= kernel.length) return false;
    CopyRow(output, block + index * kernel.row_bytes, kernel.row_bytes);
    if (++i < kernel.count) continue;
    i = 0;
    block += block_bytes;
  }
  return true;
}

}  // namespace

CompiledKernel CompileForCpu(const GatherKernel& kernel, FaultLog& faults) {
  const auto gather =
      kernel.index_dtype == DType::kInt32 ? GatherRows<int32_t> : GatherRows<int64_t>;
  return [kernel, gather, &faults](const Launch& launch) {
    const int64_t grain = DivideUp(kThreadBytes, kernel.row_bytes + 16);
    ParallelFor(kernel.outer * kernel.count, grain, [&](int64_t begin, int64_t end) {
      if (gather(kernel, launch, begin, end)) return;
      faults.Record({DataFault::Kind::kIndexOutOfRange, kernel.node});
    });
    return absl::OkStatus();
  };
}

CompiledKernel CompileForCpu(const ConcatKernel& kernel) {
  // Where each input starts in a row of the output, and then where the row ends.
  std::vector<int64_t> starts = {0};
  for (const int64_t bytes : kernel.row_bytes) starts.push_back(starts.back() + bytes);
  return [starts = std::move(starts), outer = kernel.outer](const Launch& launch) {
    // Threads share out the output's bytes, which suits a few long rows as well as many short ones.
    ParallelFor(outer * starts.back(), kThreadBytes, [&](int64_t begin, int64_t end) {
      int64_t row = begin / starts.back();
      size_t input = std::ranges::upper_bound(starts, begin % starts.back()) - starts.begin() - 1;
      for (int64_t skipped = begin % starts.back() - starts[input]; begin < end; skipped = 0) {
        const int64_t row_bytes = starts[input + 1] - starts[input];
        const int64_t bytes = std::min(row_bytes - skipped, end - begin);
        CopyRow(launch.output + begin, launch.inputs[input] + row * row_bytes + skipped, bytes);
        begin += bytes;
        if (++input + 1 < starts.size()) continue;
        input = 0;
        ++row;
      }
    });
    return absl::OkStatus();
  };
}

}  // namespace gpuyard::server
